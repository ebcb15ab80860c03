// The attention kernels, their parameters and their tile shapes.
#pragma once

#include <algorithm>

#include "int8_rows.h"

namespace nk::attention {

/// A "unit" is one sequence and set of packed heads. Its tiles all read the same keys and values.
struct Params : Problem {
  Divisor packed_heads, head_sets, heads_per_kv_head, splits, page_size, mask_block_size, tile_rows;
  /// The keys of a split are a multiple of `step_keys`, and at least `min_split_keys`.
  Divisor step_keys;
  int min_split_keys;
  /// The number of work items: each KV split of a tile counts as one.
  int tile_count;
  /// Tiles are numbered section by section. A section is as many units as have room in L2 for their K and V
  /// together, and within it the tiles with the most keys come first.
  Divisor section_tiles, section_units, last_section_units;
  int last_section;
  /// Scores times this are base-2 exponents; with a soft cap, tanh(score * `cap_input_scale`) comes first.
  float exponent_scale, inverse_exponent_scale, cap_input_scale;
  /// Results of splits: [split, output row, column], and the base-2 log-sum-exp [split, output row].
  float *partial_out, *partial_log_sum;
  /// The output's rows, indexed as [sequence, position, head].
  int output_rows;
  int* tile_counter;
  /// The keys that one TMA load takes from a page, a power of two. Steps then start at multiples of it, and
  /// the causal mask hides those past a tile's last key. It is 1 where TMA does not read pages.
  int box_keys;
  /// A sequence with no more rows than this, counting all the query heads of a KV head, is left to the ragged
  /// decode kernel.
  int ragged_rows;
};

/// The most splits that one warp of the merge kernel can take.
inline constexpr int kMaxSplits = 128;

// In what follows, `size` is a padded head size, and a step is the keys of one pass of a kernel's main loop.

/// The Hopper kernel is compiled for a largest number of consumer warpgroups, and may run with fewer.
constexpr int hopper_max_groups(int size, int groups) { return size > 64 ? 2 : std::max(groups, 3); }
/// Four warpgroups hide more latency, which pays on short sequences, but leave registers for only 64 keys a
/// step.
constexpr int hopper_step_keys(int size, int groups) { return groups == 4 ? 64 : size == 256 ? 80 : 128; }
constexpr int hopper_query_stages(int size) { return size == 64 ? 2 : 1; }
constexpr int hopper_key_stages(int size) { return size == 64 ? 4 : size == 128 ? 3 : 2; }
/// The buffers of Q, K and V, and 1 KiB for barriers and tile descriptions.
constexpr int hopper_shared_bytes(int size, int max_groups) {
  const int query_rows = max_groups * hopper_query_stages(size) * kWgmmaRows;
  return (query_rows + 2 * hopper_key_stages(size) * hopper_step_keys(size, max_groups)) * size * 2 + 1024;
}

inline constexpr int kKeyRing = 0, kValueRing = 1;

struct HopperParams {
  Params params;
  TensorMap q, kv[2];
  int groups;
};

inline constexpr int kPortableThreads = 4 * kWarpSize;
constexpr int portable_tile_rows(int size) { return size == 256 ? 64 : 128; }
/// sm_75 has only 64 KiB of shared memory.
constexpr int portable_step_keys(Architecture architecture, int size) {
  return size == 64 ? 128 : size == 256 && architecture.sm < 80 ? 32 : 64;
}

inline constexpr int kBiasedTileRows = 64;
constexpr int biased_step_keys(int size) { return size == 256 ? 32 : 64; }

/// The kernel scales and caps the scores itself, before it adds the bias. So `params` has a scale of 1 and no
/// soft cap.
struct BiasedParams {
  Params params;
  ScoreTerms terms;
  /// With a soft cap, this is already divided by it.
  float scale, soft_cap;
};

inline constexpr int kDecodeRows = 16;

struct DecodeShape {
  int size, warps, stages, step_keys;
  bool int8_rows;

  /// One step of K and V.
  constexpr int stage_bytes() const { return 2 * step_keys * (int8_rows ? int8_row_bytes(size) : size * 2); }
  /// The buffers of one warp: its stages, and then room to expand one that has 8-bit rows.
  constexpr int ring_bytes() const { return stages * stage_bytes() + int8_rows * 2 * step_keys * size * 2; }
  /// Q, then for each warp its buffers, which later hold its output, and its softmax totals.
  constexpr int shared_bytes() const {
    return kDecodeRows * size * 2 +
           warps * (std::max(ring_bytes(), kDecodeRows * size * 4) + kDecodeRows * 8);
  }
};

/// Three stages for four warps keep an H100's memory busy. Other GPUs have room for less, and need less.
constexpr DecodeShape decode_shape(Architecture architecture, int size, bool int8_rows = false) {
  const bool is_hopper = architecture.is_hopper();
  return {.size = size,
          .warps = size == 256 && !is_hopper ? 2 : 4,
          .stages = is_hopper ? 3 : (architecture.sm >= 80 ? 2 : 1),
          .step_keys = size == 64 ? 32 : 16,
          .int8_rows = int8_rows};
}

/// How many decode blocks fit on a multiprocessor.
inline int resident_decode_blocks(const DeviceTraits& device, const DecodeShape& shape) {
  return std::max(device.shared_bytes_per_block / (shape.warps * shape.ring_bytes()), 1);
}

/// The ragged decode kernel finds a sequence in two rounds of a warp's lanes.
inline constexpr int kMostRaggedSequences = kWarpSize * kWarpSize;

/// The fewest steps that are worth one of its workers, and how many of its own a worker prefetches.
inline constexpr int kLeastShare = 2, kPrefetchedSteps = 2;

/// A unit of the ragged decode kernel that several workers (warps) share. No `workers` means no such unit.
struct alignas(16) RaggedUnit {
  int workers, first_worker;
  int rows, first_row, first_head, q_batch;
};

/// One worker's result for such a unit, with each row's softmax reference and sum.
struct RaggedPart : RaggedUnit {
  Floats<2> totals[kDecodeRows];
};

struct RaggedParams {
  Params params;
  /// The kernel takes the sequences with up to this many rows.
  int most_rows;
  Divisor workers;
  /// Two for each worker. `part_outputs` is [part, row, padded column], not yet divided by the sums.
  RaggedPart* parts;
  float* part_outputs;
};

inline constexpr int kMergeThreads = 128;
inline constexpr int kSplitsPerLane = 4;

struct MergeParams {
  Params params;
  /// 2^lane_bits neighbouring lanes share a quad, which is four columns of one output row.
  int lane_bits;
  Divisor quads, heads, q_rows;
};

NK_DECLARE_KERNEL(hopper_attention, HopperParams)
NK_DECLARE_KERNEL(reset_tile_counter, int*)
NK_DECLARE_KERNEL(portable_attention, Params)
NK_DECLARE_KERNEL(portable_int8_attention, Params)
NK_DECLARE_KERNEL(biased_attention, BiasedParams)
NK_DECLARE_KERNEL(decode_attention, Params)
NK_DECLARE_KERNEL(ragged_attention, RaggedParams)
NK_DECLARE_KERNEL(merge_ragged_parts, RaggedParams)
NK_DECLARE_KERNEL(merge_splits, MergeParams)
NK_DECLARE_KERNEL(clear_unused_rows, Problem)

Plan plan_ragged(const Problem& problem);

/// Works out what the kernels need to follow a plan.
Params make_params(const DeviceTraits& device, const Problem& problem, const Plan& plan, void* scratch);

}  // namespace nk::attention
