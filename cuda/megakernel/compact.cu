// Makes the compact LM head that megakernel.h describes.
#include "common.cuh"

namespace nk::megakernel {
namespace {

/// Quantizes the LM head to int8, with one scale for each row. A block takes 16 rows, and each warp two of
/// them.
template <typename T>
__device__ __forceinline__ void compact_group(const CompactArguments& p) {
  follow_earlier_kernels();
  const int warp = warp_index(), first_row = blockIdx.x * kCompactRows + warp;
  const auto load = [&](int byte, int column) {
    const int row = min(first_row + byte * kGroupRows, p.rows - 1);
    return load_elements<kChunkColumns>(static_cast<const T*>(p.weights) + int64_t{row} * p.columns + column);
  };
  const int first_column = lane_index() * kChunkColumns;
  float largest[2] = {};
#pragma unroll 4
  for (int column = first_column; column < p.columns; column += kWarpSize * kChunkColumns) {
#pragma unroll
    for (int byte = 0; byte < 2; ++byte) {
      for (const float value : load(byte, column).values) largest[byte] = fmaxf(largest[byte], fabsf(value));
    }
  }
  const float scales[] = {warp_max(largest[0]) / INT8_MAX, warp_max(largest[1]) / INT8_MAX};
  // For each of the two rows, the sums of the squares of the errors and of the values.
  float squares[4] = {};
  for (int column = first_column; column < p.columns; column += kWarpSize * kChunkColumns) {
    Run<uint16_t, kChunkColumns> elements{};
#pragma unroll
    for (int byte = 0; byte < 2; ++byte) {
      const auto values = load(byte, column) * (scales[byte] > 0 ? 1 / scales[byte] : 0);
#pragma unroll
      for (int i = 0; i < kChunkColumns; ++i) {
        const float rounded = rintf(values[i]), error = values[i] - rounded;
        elements[i] |= (int(rounded) & 0xff) << 8 * byte;
        squares[byte] += error * error;
      }
      squares[2 + byte] += dot(values, values);
    }
    const int row = blockIdx.x * kGroupRows + warp;
    *reinterpret_cast<decltype(elements)*>(p.copy + int64_t{row} * p.columns + column) = elements;
  }
  warp_sums(squares);
  // Widens the error bound to cover float rounding in the int8 GEMV, the exact GEMV and the bound itself: no
  // sum has a chain of more than columns / 14 + 20 additions, each off by at most 2^-23.
  const float rounding = (p.columns + 1024) * 0x1p-24f;
#pragma unroll
  for (int byte = 0; byte < 2; ++byte) {
    p.bounds[first_row + byte * kGroupRows] = {scales[byte],
                                               sqrtf(squares[byte]) + rounding * sqrtf(squares[2 + byte])};
  }
}

}  // namespace

NK_16_BIT_KERNELS(compact_head, , compact_group)

}  // namespace nk::megakernel
