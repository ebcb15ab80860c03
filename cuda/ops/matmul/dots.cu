// Products of a few rows without tensor cores, at the speed of reading the weights. Both factors have
// contiguous, aligned rows.
//
// A block takes eight rows of weights, and its threads share out the depth, so each has eight 16-byte loads
// in flight. Each warp then adds up its lanes' sums, and the epilogue adds up the warps'.
#include "finish.cuh"

namespace nk::matmul {
namespace {

/// Adds up `Count` values over a warp, where lane i ends with the totals from `Count / 32 * i` on, at the
/// start of `values`. In each round a lane gives away half of what it holds.
template <int Count>
__device__ __forceinline__ void sum_and_scatter(float (&values)[Count]) {
#pragma unroll
  for (int round = 0; round < 5; ++round) {
    const int bit = kWarpSize / 2 >> round, half = Count / 2 >> round;
    const bool upper = threadIdx.x & bit;
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      if (i >= half) break;
      const float low = values[i], high = values[i + half];
      values[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, bit);
    }
  }
}

template <typename T, int Rows>
__device__ __forceinline__ void multiply_tile(const PortableParams& p) {
  constexpr int kSums = Rows * kDotsColumns;
  using Four = Run<T, 4>;
  const Output& o = p.output;
  const Tile tile = p.tiles.locate(blockIdx.x);
  // Columns past the last repeat it, and are not stored.
  const T* weights[kDotsColumns];
#pragma unroll
  for (int j = 0; j < kDotsColumns; ++j) {
    const int column = min(tile.column + (o.gated ? j % (kDotsColumns / 2) : j), o.columns - 1);
    weights[j] = (o.gated && j < kDotsColumns / 2 ? p.gate : p.weight).at<T>(tile.batch, column, 0);
  }
  const T* x = p.x.at<T>(tile.batch, tile.row, 0);
  float sums[kSums] = {};
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int k = 4 * threadIdx.x; k < p.depth; k += kDotsStepDepth) {
    Four right[kDotsColumns];
#pragma unroll
    for (int j = 0; j < kDotsColumns; ++j) right[j] = *reinterpret_cast<const Four*>(weights[j] + k);
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      const Four left = *reinterpret_cast<const Four*>(x + min(i, o.rows - 1 - tile.row) * p.x.row + k);
#pragma unroll
      for (int j = 0; j < kDotsColumns * 4; ++j)
        sums[i * kDotsColumns + j / 4] += float(left[j % 4]) * float(right[j / 4][j % 4]);
    }
  }
  let_next_kernel_start();

  Finisher<T> finisher(o, tile, p.tiles.columns, kDotsThreads);
  sum_and_scatter(sums);
  float* const shared = reinterpret_cast<float*>(dynamic_shared);
#pragma unroll
  for (int i = 0; i < kSums / kWarpSize; ++i) shared[threadIdx.x * (kSums / kWarpSize) + i] = sums[i];
  __syncthreads();
  finisher.finish(Rows, kDotsColumns, kDotsThreads / kWarpSize,
                  [&](int warp) { return shared + warp * kSums; });
}

}  // namespace

#define NK_DOTS(suffix, Type, rows)                                                             \
  NK_TYPED_ENTRY(dots_matmul, suffix, Type, __launch_bounds__(kDotsThreads, rows == 4 ? 4 : 3), \
                 multiply_tile, rows)
NK_DOTS(_f32, float, 4)
NK_DOTS(_f32, float, 8)
#if __CUDA_ARCH__ < 800
NK_DOTS(_bf16, BFloat16, 4)
NK_DOTS(_bf16, BFloat16, 8)
#endif

}  // namespace nk::matmul
