#include "cpu.h"

#include "vector_lanes.h"

namespace nk::formats {

namespace {

template <typename Format>
[[gnu::noinline]] void unpack_blocks(const Format& format, const uint8_t* row, int first, int count,
                                     float* to) {
  cpu::with_vectors([&]<int Lanes>() {
    [](const Format format, const uint8_t* __restrict row, int block, int end, float* __restrict to) {
      for (; block < end; ++block, to += Format::kWeights) {
#pragma GCC unroll 64
        for (int i = 0; i < Format::kWeights; i += Lanes)
          cpu::store(to + i, format.template values<VectorLanes<Lanes>>(row, block, i));
      }
    }(format, row, first, first + count, to);
  });
}

}  // namespace

void unpack_on_cpu(const Packing& packing, int columns, const uint8_t* row, int first, int count, float* to) {
  with_format(packing, columns, [&]<typename Format>(const Format& format) {
    const int block = first / Format::kWeights, whole = count / Format::kWeights,
              rest = count % Format::kWeights;
    unpack_blocks(format, row, block, whole, to);
    if (rest == 0) return;
    uint8_t padded[Format::kBytes] = {};
    std::memcpy(padded, row + int64_t{block + whole} * Format::kBytes,
                rest * Format::kBytes / Format::kWeights);
    unpack_blocks(format, padded, 0, 1, to + count - rest);
  });
}

}  // namespace nk::formats
