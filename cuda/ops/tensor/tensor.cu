// The kernels behind Tensor's copies, casts, fills and random numbers.
#include "launch/kernel.cuh"
#include "operations.h"

namespace nk::tensor {
namespace {

// A block takes a run of consecutive elements. Each thread loads all of its share before it stores any.
template <int IndexBits, class Operation>
__device__ __forceinline__ void applyToEach(const ForEach<Operation>& launch) {
  using Index = WordOf<IndexBits / 8>;
  const auto& [walk, operation] = launch;
  follow_earlier_kernels();
  const Index first = Index{blockIdx.x} * (kThreads * kElementsPerThread) + threadIdx.x;
  int64_t targets[kElementsPerThread];
  decltype(operation.load(0, 0)) values[kElementsPerThread];
#pragma unroll
  for (int i = 0; i < kElementsPerThread; ++i) {
    Index number = first + i * kThreads;
    if (number >= walk.count) break;
    Offsets offsets = walk.offsets(number);
    targets[i] = offsets.target;
    values[i] = operation.load(offsets.source, number);
  }
#pragma unroll
  for (int i = 0; i < kElementsPerThread; ++i) {
    if (first + i * kThreads < walk.count) operation.store(targets[i], values[i]);
  }
}

// A block takes one tile through shared memory, so that both its reads and its writes are coalesced.
template <int WordBytes>
__device__ __forceinline__ void transposeTile(const Transpose& plan) {
  constexpr int kTile = kTransposeTile;
  __shared__ WordOf<WordBytes> tile[kTile][kTile + 1];
  const Move<WordOf<WordBytes>> operation{plan.target, plan.source};
  follow_earlier_kernels();
  const uint32_t across = (plan.columns - 1) / kTile + 1, down = (plan.rows - 1) / kTile + 1;
  const int64_t column = int64_t{blockIdx.x % across} * kTile,
                row = int64_t{blockIdx.x / across % down} * kTile;
  const Offsets matrix = plan.matrices.offsets(blockIdx.x / across / down);
  const int lane = threadIdx.x % kTile;
  // A thread issues all of its loads before it uses any. Past the edge it loads the last element again,
  // because a branch around each load would make them wait for one another.
  constexpr int kColumnsPerPass = kThreads / kTile;
  const int64_t source = matrix.source + min(row + lane, plan.rows - 1);
  WordOf<WordBytes> words[kTile / kColumnsPerPass];
#pragma unroll
  for (int step = 0; step < kTile; step += kColumnsPerPass) {
    const int64_t own = min(column + step + threadIdx.x / kTile, plan.columns - 1);
    words[step / kColumnsPerPass] = operation.load(source + own * plan.columnStride.source, 0);
  }
#pragma unroll
  for (int step = 0; step < kTile; step += kColumnsPerPass) {
    tile[step + threadIdx.x / kTile][lane] = words[step / kColumnsPerPass];
  }
  __syncthreads();
#pragma unroll
  for (int step = 0; step < kTile; step += kThreads / kTile) {
    const int i = step + threadIdx.x / kTile;
    if (row + i < plan.rows && column + lane < plan.columns) {
      operation.store(matrix.target + (row + i) * plan.rowStride.target + column + lane, tile[lane][i]);
    }
  }
}

}  // namespace

#define NK_DEFINE_FOR_EACH(name, ...) \
  NK_KERNEL(name, , applyToEach, 32)  \
  NK_KERNEL(name, , applyToEach, 64)
NK_ELEMENT_OPERATIONS(NK_DEFINE_FOR_EACH)

NK_KERNEL(transpose, , transposeTile, 1)
NK_KERNEL(transpose, , transposeTile, 2)
NK_KERNEL(transpose, , transposeTile, 4)
NK_KERNEL(transpose, , transposeTile, 8)

}  // namespace nk::tensor
