// Which rows of each GEMV a block computes, and where those rows are in the stage's matrices.
#pragma once

#include "megakernel/ring.cuh"
#include "plan.h"

namespace nk::megakernel {

__device__ __forceinline__ bool has_experts(const DecodePlan& plan) {
  return kQuantized && plan.shape.mixture.experts > 0;
}

/// The stage of the step's GEMV number `index`, before the LM head.
__device__ __forceinline__ Stage stage_at(const DecodePlan& plan, int index) {
  if (index < 0) return Stage(kHead + index);
  const bool routes = has_experts(plan);
  const int layer = routes ? index / 5 : index / 4, part = index - layer * (4 + routes);
  if (routes && part == 2) return kRouter;
  return Stage(part < 2 ? 2 * part + !plan.shape.is_delta[layer] : part + 2 - routes);
}

/// Evenly spaced row groups: all those of a GEMV that one block computes, or a batch of them.
struct Share {
  int first, stride, count;

  __device__ __forceinline__ int group(int index) const { return first + index * stride; }
  template <int GroupRows = kGroupRows>
  __device__ __forceinline__ int row(int index) const {
    return group(index / unsigned{GroupRows}) * GroupRows + index % unsigned{GroupRows};
  }
  /// At most `groups` of these groups, from number `start` on.
  __device__ __forceinline__ Share batch(int start, int groups = kBatchGroups) const {
    return {group(start), stride, min(groups, count - start)};
  }
};

/// A block takes a contiguous run of a layer's rows. The gate and up matrices may differ in their quantised
/// format, so there it takes whole groups of each.
__device__ __forceinline__ Share layer_share(const DecodePlan& plan, Stage stage) {
  const int in_pairs = kQuantized && stage == kUp, units = plan.products[stage].groups >> in_pairs;
  const int first = plan.blocks.quotient(units * blockIdx.x),
            end = plan.blocks.quotient(units * (blockIdx.x + 1));
  return {first << in_pairs, 1, (end - first) << in_pairs};
}

/// The LM head's rows go to the blocks round-robin. Likely tokens have neighbouring ids, and this spreads
/// them over the blocks.
__device__ __forceinline__ Share head_share(const DecodePlan& plan, Stage stage) {
  return {int(blockIdx.x), plan.blocks.value,
          plan.blocks.quotient(plan.products[stage].groups + plan.blocks.value - 1 - blockIdx.x)};
}

/// A row of one of a stage's matrices. It may be past the matrix's end, in the padding of its last group.
struct MatrixRow {
  int matrix, row;
};

/// Finds row `index` of a batch. In the MLP's first stage, the first half of a batch is rows of the gate
/// matrix, and the second half is the same rows of the up matrix.
__device__ __forceinline__ MatrixRow locate(const DecodePlan& plan, Stage stage, Share batch, int index) {
  if (stage == kUp) {
    const int half = batch.count * (kGroupRows / 2), matrix = index >= half;
    return {matrix, batch.first * (kGroupRows / 2) + index - matrix * half};
  }
  const int row = batch.row(index);
  MatrixRow found{0, row};
#pragma unroll
  for (int matrix = 1; matrix < kStageMatrices; ++matrix) {
    const int first = plan.first_rows[stage][matrix];
    if (row >= first) found = {matrix, row - first};
  }
  return found;
}

/// Divides a batch into parts that each lie in one matrix, and in one expert. Calls `visit(matrix, groups,
/// start)` for each, where `groups` count from the top of that matrix, and `start` is the part's first group
/// within the batch.
template <typename Visit>
__device__ __forceinline__ void for_each_part(const DecodePlan& plan, const Route& route, Stage stage,
                                              Share batch, Visit visit) {
#pragma unroll 1
  for (int start = 0, count; start < batch.count; start += count) {
    auto [matrix, row] = locate(plan, stage, batch, start * kGroupRows);
    const int to_next_matrix = plan.first_rows[stage][matrix + 1] / kGroupRows - batch.group(start);
    count = stage == kUp ? (matrix + 1) * batch.count / 2 - start : min(batch.count - start, to_next_matrix);
    if (stage == kUp && has_experts(plan)) {
      const MixtureShape& mixture = plan.shape.mixture;
      const int choice = plan.expert_width.quotient(row);
      count = min(count, ((choice + 1) * mixture.width - row) / kGroupRows);
      row += (route.experts[choice] - choice) * mixture.width;
      if (choice == mixture.active) matrix += 2;
    }
    visit(matrix, Share{row / kGroupRows, batch.stride, count}, start);
  }
}

/// The address of a row. The last row stands in for the padding.
__device__ __forceinline__ const char* row_address(const Weights& weights, int row) {
  return in_global(weights.data) + int64_t{min(row, weights.rows - 1)} * weights.row_bytes;
}

__device__ __forceinline__ bool is_quantized(const Weights& weights) {
  return kQuantized && weights.format > weight_formats::kBfloat16;
}

}  // namespace nk::megakernel
