// Top-k selection of key blocks for block-sparse attention. A warp takes one row of block scores, and finds
// the kth largest by a binary search over its bits, with no sort.
#include <cmath>

#include "launch/kernel.cuh"
#include "primitives/warp.cuh"
#include "select_blocks.h"

namespace nk::attention {
namespace {

/// Maps a score to an integer that sorts in the same order and is never zero.
__device__ uint32_t rank_of(float score) {
  const uint32_t bits = __float_as_uint(score + 0.0f);  // -0 becomes 0
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

__device__ __forceinline__ void select_row(const BlockSelection& s) {
  follow_earlier_kernels();
  const int row = blockIdx.x * kSelectionWarps + warp_index(), lane = lane_index();
  if (row >= s.rows) return;
  const float* scores = s.scores + int64_t{row} * s.key_blocks;
  uint8_t* mask = s.mask + int64_t{row} * s.key_blocks;

  const RowRule rule(s, row);
  const int end = rule.end;

  float best = -INFINITY;
  for (int block = lane; block < end; block += kWarpSize) best = fmaxf(best, scores[block]);
  const float least = s.threshold > 0 ? warp_max(best) * s.threshold : -INFINITY;

  const auto is_forced = [&](int block) { return rule.is_forced(s, block); };
  // Zero for blocks that do not compete, NaN scores among them.
  const auto rank_at = [&](int block) {
    return block >= 0 && block < end && !is_forced(block) && scores[block] >= least ? rank_of(scores[block])
                                                                                    : 0;
  };
  const auto count_above = [&](uint32_t rank) {
    int count = 0;
    for (int block = 0; block < end; block += kWarpSize) {
      count += __popc(__ballot_sync(kAllLanes, rank_at(block + lane) > rank));
    }
    return count;
  };

  // Find the rank of the last block kept: the lowest rank that has fewer than `top` blocks above it.
  uint32_t cutoff = 0;
  for (uint32_t bit = 1u << 31; bit != 0 && s.top < end; bit >>= 1) {
    if (count_above(cutoff + bit - 1) >= s.top) cutoff += bit;
  }
  // Ties go to the later blocks.
  int ties_left = cutoff == 0 ? 0 : s.top - count_above(cutoff);
  for (int last = s.key_blocks - 1; last >= 0; last -= kWarpSize) {
    const int block = last - lane;
    const uint32_t rank = rank_at(block);
    const uint32_t ties = __ballot_sync(kAllLanes, rank == cutoff);
    const bool wins_tie = rank == cutoff && __popc(ties & ((1u << lane) - 1)) < ties_left;
    ties_left -= __popc(ties);
    if (block >= 0) mask[block] = is_forced(block) || rank > cutoff || wins_tie;
  }
}

}  // namespace

NK_KERNEL(select_blocks, __launch_bounds__(kSelectionWarps* kWarpSize), select_row)

}  // namespace nk::attention
