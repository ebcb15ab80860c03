// A block of threads unpacks one row, and each thread one weight at a time.
#include "dequantize.h"
#include "launch/kernel.cuh"

namespace nk::quantized {
namespace {

__device__ __forceinline__ void unpack_row(const Params& p) {
  follow_earlier_kernels();
  const uint8_t* row = p.row(blockIdx.x);
  formats::with_quantized_format(p.packing, p.columns, [&]<typename Format>(const Format& format) {
    for (int column = threadIdx.x; column < p.columns; column += kThreads) {
      const int block = column / Format::kWeights, i = column % Format::kWeights;
      p.write(blockIdx.x, column, row ? format.template values<formats::OneLane>(row, block, i) : 0.f);
    }
  });
}

}  // namespace

NK_KERNEL(dequantize, __launch_bounds__(kThreads), unpack_row)

}  // namespace nk::quantized
