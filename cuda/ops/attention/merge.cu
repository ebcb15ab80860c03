// The small kernels that complete attention's output.
#include "epilogue.cuh"

namespace nk::attention {
namespace {

/// The split-KV reduction. A few neighbouring lanes share four columns of one output row, and divide its
/// splits among them.
__device__ __forceinline__ void merge(const MergeParams& launch) {
  const auto& [p, lane_bits, quads, heads, q_rows] = launch;
  let_next_kernel_start();
  const int thread = blockIdx.x * kMergeThreads + threadIdx.x;
  const int lanes = 1 << lane_bits, split_lane = thread & (lanes - 1);
  const int row = quads.quotient(thread >> lane_bits), column = quads.remainder(thread >> lane_bits) * 4;
  const int token = heads.quotient(row);
  // Packed rows all count as positions of batch 0.
  const RowPlace place{q_rows.quotient(token), q_rows.remainder(token), heads.remainder(row)};

  // A lane with no split left reads the last one again, and gives it a weight of zero.
  int indices[kSplitsPerLane];
#pragma unroll
  for (int i = 0; i < kSplitsPerLane; ++i) {
    indices[i] =
        min(split_lane + i * lanes, p.splits.value - 1) * p.output_rows + min(row, p.output_rows - 1);
  }
  wait_for_earlier_kernels();
  SoftmaxPart parts[kSplitsPerLane];
#pragma unroll
  for (int i = 0; i < kSplitsPerLane; ++i) {
    const float log2_sum = p.partial_log_sum[indices[i]];
    parts[i] = {
        split_lane + i * lanes < p.splits.value ? log2_sum : -INFINITY, 1,
        *reinterpret_cast<const Floats<4>*>(p.partial_out + int64_t{indices[i]} * p.head_size + column)};
  }
  const SoftmaxPart merged = merge_parts(parts, lanes);

  if (split_lane != 0 || row >= p.output_rows) return;
  if (p.q_offsets && (token < p.q_offsets[0] || token >= p.q_offsets[p.batch])) return;
  if (p.ragged_rows > 0) {
    const int sequence = find_sequence(p, token, [&](int i) { return launch.params.q_offsets[i]; });
    if (is_left_to_ragged(p, packed_span(p.q_offsets, sequence, p.q_rows).y)) return;
  }
  store_part(p, merged, place, column, kWhole);
}

/// Gives the packed rows before the first sequence and after the last the result of a query that sees no key.
/// A block takes a row at a time.
__device__ __forceinline__ void clear_rows(const Problem& p) {
  follow_earlier_kernels();
  const int first = clamp(p.q_offsets[0], 0, p.q_rows);
  const int used = clamp(p.q_offsets[p.batch], first, p.q_rows) - first;
  const int chunks = p.head_size / kChunkColumns;
  for (int index = blockIdx.x; index < p.q_rows - used; index += gridDim.x) {
    const int row = index < first ? index : index + used;
    for (int i = threadIdx.x; i < p.heads * chunks; i += blockDim.x) {
      const int head = i / chunks, chunk = i % chunks;
      if (p.clears_out) reinterpret_cast<uint4*>(row_pointer(p.out, row, 0, head))[chunk] = {};
      if (p.clears_log_sum_exp && chunk == 0) p.log_sum_exp[head * p.q_rows + row] = -INFINITY;
    }
  }
}

}  // namespace

NK_KERNEL(merge_splits, __launch_bounds__(kMergeThreads), merge)
NK_KERNEL(clear_unused_rows, , clear_rows)

}  // namespace nk::attention
