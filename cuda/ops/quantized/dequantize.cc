#include "dequantize.h"

#include <vector>

#include "cpu/threads.h"
#include "formats/cpu.h"

namespace nk::quantized {

void dequantize(Gpu* gpu, const Params& p) {
  if (p.rows == 0) return;
  if (gpu) {
    const int64_t warps =
        ceil_div<int64_t>(p.rows, formats::kBandRows) * ceil_div(p.columns, formats::kTileColumns);
    return gpu->launch(kernels::dequantize, {}, {{ceil_div<int64_t>(warps, kThreads / kWarpSize)}, kThreads},
                       p);
  }
  cpu::parallel_for(p.rows, (1 << 16) / p.columns, [&](int64_t begin, int64_t end) {
    std::vector<float> values(p.columns);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = p.row(index);
      if (row < 0) continue;
      formats::unpack_on_cpu(p.packing, p.columns, p.bytes + row * p.pitch, 0, p.columns, values.data());
      for (int column = 0; column < p.columns; ++column) p.write(index, column, values[column]);
    }
  });
}

}  // namespace nk::quantized
