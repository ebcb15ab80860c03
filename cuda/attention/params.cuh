// What every attention kernel is given, and the host entry point of each.
#pragma once

#include "attention.h"
#include "primitives/launch.cuh"
#include "primitives/numeric.cuh"

namespace nk::attention {

/// A "unit" is one sequence and set of packed heads. Its tiles all read the same keys and values.
struct Params : Problem {
  Divisor packed_heads, head_sets, heads_per_kv_head, splits, page_size, mask_block_size, tile_rows;
  /// The keys of a split are a multiple of `step_keys`, and at least `min_split_keys`.
  Divisor step_keys;
  int min_split_keys;
  /// Counts each split of a tile.
  int tile_count;
  /// Tiles are numbered section by section. A section has as many units as can share L2, and lists its
  /// longest tiles first.
  Divisor section_tiles, section_units, last_section_units;
  int last_section;
  /// Scores times this are base-2 exponents; with a soft cap, tanh(score * `cap_input_scale`) comes first.
  float exponent_scale, inverse_exponent_scale, cap_input_scale;
  /// Results of splits: [split, output row, column], and the base-2 log-sum-exp [split, output row].
  float *partial_out, *partial_log_sum;
  /// Sequences times rows times heads, in that order.
  int output_rows;
  int* tile_counter;
};

/// The kernels exist for three head sizes, and pad the others with zeros.
constexpr int padded_head_size(int head_size) { return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256; }

/// Calls `function.operator()<T, PaddedHeadSize>()`.
template <typename Function>
cudaError_t with_element_and_size(const Problem& problem, Function function) {
  const auto with_size = [&]<typename T>() {
    switch (padded_head_size(problem.head_size)) {
      case 64:
        return function.template operator()<T, 64>();
      case 128:
        return function.template operator()<T, 128>();
      default:
        return function.template operator()<T, 256>();
    }
  };
  if (!problem.bfloat16) return with_size.template operator()<Half>();
#if NK_SM >= 80
  return with_size.template operator()<BFloat16>();
#else
  return cudaErrorNotSupported;
#endif
}

/// As many as one warp of the merge kernel takes.
inline constexpr int kMaxSplits = 128;

// Tile shapes, by padded head size.

/// A warpgroup takes this many rows of a Hopper tile.
inline constexpr int kGroupRows = 64;
/// Four warpgroups hide more latency, which pays on short sequences, but have registers for fewer keys.
constexpr int hopper_step_keys(int size, int groups) { return groups == 4 ? 64 : size == 256 ? 80 : 128; }

constexpr int portable_tile_rows(int size) { return size == 256 ? 64 : 128; }
/// sm_75 has 64 KiB of shared memory.
constexpr int portable_step_keys(int size) { return size == 64 ? 128 : size == 256 && NK_SM < 80 ? 32 : 64; }

inline constexpr int kDecodeRows = 16;
/// Three stages for four warps keep an H100's memory busy. Other GPUs have room for less, and need less.
inline constexpr int kDecodeStages = NK_HOPPER ? 3 : NK_SM >= 80 ? 2 : 1;
constexpr int decode_warps(int size) { return size == 256 && !NK_HOPPER ? 2 : 4; }
constexpr int decode_step_keys(int size) { return size == 64 ? 32 : 16; }

cudaError_t launch_hopper(const DeviceTraits&, const Params&, const Plan&, cudaStream_t);
cudaError_t launch_portable(const DeviceTraits&, const Params&, cudaStream_t);
cudaError_t launch_decode(const DeviceTraits&, const Params&, cudaStream_t);
cudaError_t launch_merge(const DeviceTraits&, const Params&, cudaStream_t);

}  // namespace nk::attention
