// The small kernels around a product: aligning a factor before it, and merging split-K sums after it.
#include "finish.cuh"

namespace nk::matmul {
namespace {

/// A thread gathers one chunk of the copy. Neighbouring threads follow the axis that is contiguous in the
/// source.
__device__ __forceinline__ void repack(const RepackParams& p) {
  follow_earlier_kernels();
  const int64_t index = int64_t{blockIdx.x} * kRepackThreads + threadIdx.x;
  if (index >= p.chunks) return;
  const bool down = p.from.row == 1;
  const int row_chunks = ceil_div(p.depth, kChunkColumns);
  const int fast_count = down ? p.rows : row_chunks, slow_count = down ? row_chunks : p.rows;
  const int fast = index % fast_count, slow = index / fast_count % slow_count;
  const int matrix = index / fast_count / slow_count;
  const Batch batch{matrix % p.inner_batches, matrix / p.inner_batches};
  const int row = down ? fast : slow, column = (down ? slow : fast) * kChunkColumns;
  const uint16_t* source = p.from.at<uint16_t>(batch, row, column);
  Run<uint16_t, kChunkColumns> chunk;
#pragma unroll
  for (int i = 0; i < kChunkColumns; ++i) chunk[i] = column + i < p.depth ? source[i * p.from.column] : 0;
  *reinterpret_cast<decltype(chunk)*>(p.to.at<uint16_t>(batch, row, column)) = chunk;
}

/// Block (x, y) finishes `kMergeRows` rows of tile x.
template <typename T>
__device__ __forceinline__ void merge(const PortableParams& p) {
  let_next_kernel_start();
  const int tile_floats = p.tiles.rows * kPortablePitch, first = blockIdx.y * kMergeRows;
  const float* sums = p.partial_sums + int64_t{blockIdx.x} * p.splits * tile_floats;
  Finisher<T>(p.output, p.tiles.locate(blockIdx.x), p.tiles.columns, kMergeThreads, first)
      .finish(first + kMergeRows, kPortablePitch, p.splits,
              [&](int split) { return sums + split * tile_floats; });
}

}  // namespace

NK_KERNEL(repack_factor, __launch_bounds__(kRepackThreads), repack)
NK_TYPED_ENTRY(merge_matmul, _f32, float, __launch_bounds__(kMergeThreads), merge)
NK_TYPED_ENTRY(merge_matmul, _f16, Half, __launch_bounds__(kMergeThreads), merge)
NK_TYPED_ENTRY(merge_matmul, _bf16, BFloat16, __launch_bounds__(kMergeThreads), merge)

}  // namespace nk::matmul
