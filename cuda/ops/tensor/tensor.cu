// The kernels behind Tensor's copies, casts, fills and random numbers.
#include "launch/kernel.cuh"
#include "operations.h"

namespace nk::tensor {
namespace {

// A block takes a run of consecutive elements. Each thread loads all of its share before it stores any.
template <int IndexBits, class Operation>
__device__ __forceinline__ void applyToEach(const ForEach<Operation>& launch) {
  using Index = std::conditional_t<IndexBits == 32, int, int64_t>;
  const auto& [walk, operation, sizes] = launch;
  const Index first = Index(blockIdx.x) * (kThreads * kElementsPerThread) + threadIdx.x, count = walk.count;
  Index numbers[kElementsPerThread], targets[kElementsPerThread] = {}, sources[kElementsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kElementsPerThread; ++i) numbers[i] = min(first + i * kThreads, count - 1);
  // Walk::offsets, for all of a thread's elements together, and without division where indices are short.
  const auto take = [&](int dim, auto quotient) {
#pragma unroll
    for (int i = 0; i < kElementsPerThread; ++i) {
      const Index outer = quotient(numbers[i]), position = numbers[i] - outer * Index(walk.shape[dim]);
      targets[i] += position * Index(walk.strides[dim].target);
      sources[i] += position * Index(walk.strides[dim].source);
      numbers[i] = outer;
    }
  };
#pragma unroll 1
  for (int dim = 0; dim + 1 < walk.ndim; ++dim)
    take(dim, [&](Index number) {
      return IndexBits == 32 ? sizes[dim].quotient(number) : number / walk.shape[dim];
    });
  take(walk.ndim - 1, [](Index) { return 0; });

  follow_earlier_kernels();
  decltype(operation.load(0, 0)) values[kElementsPerThread];
#pragma unroll
  for (int i = 0; i < kElementsPerThread; ++i) values[i] = operation.load(sources[i], first + i * kThreads);
#pragma unroll
  for (int i = 0; i < kElementsPerThread; ++i) {
    if (first + i * kThreads < count) operation.store(targets[i], values[i]);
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
