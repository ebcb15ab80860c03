// Which queries a tile holds, and which keys it visits.
//
// Query rows and keys are both tiled from the end of the sequence backwards. A causal diagonal then meets
// tile corners whatever the lengths, the partial tile is the cheapest one, and its padding has negative
// indices and reads as zeros. Nothing past a sequence's end, such as an unused KV cache slot, is ever read.
#pragma once

#include "launch/kernel.cuh"
#include "params.h"
#include "primitives/warp.cuh"

namespace nk::attention {

/// The value of `Tile::split` when the keys are not split.
inline constexpr int kWhole = -1;

struct alignas(16) Tile {
  /// In the numbering of rows, the packed head varies fastest, then the position. `row_count` is the total
  /// for the sequence, or zero to mark an empty tile.
  int first_row, row_count;
  /// The key that lines up with position 0.
  int diagonal;
  int split;
  int sequence, first_head;
  /// The indices along the batch axis of Q and of K and V: the sequence's number, or its first row when
  /// packed.
  int q_batch, kv_batch;
  int kv_head;
  /// Some row sees each key in [key_begin, key_end), and every row sees [common_begin, common_end).
  int key_begin, key_end, common_begin, common_end;

  __device__ __forceinline__ bool empty() const { return row_count == 0; }
  __device__ __forceinline__ bool has_row(int row) const { return unsigned(row) < unsigned(row_count); }
};

__device__ __forceinline__ int clamp(int value, int low, int high) { return min(max(value, low), high); }

/// The first tile slot of a packed sequence. This formula gives each sequence enough slots, and at most one
/// too many, with no prefix sum over the lengths.
__device__ __forceinline__ int first_slot(const Params& p, int sequence) {
  return p.tile_rows.quotient(clamp(p.q_offsets[sequence], 0, p.q_rows) * p.packed_heads.value) + sequence;
}

/// The last packed sequence whose `first_of(sequence)` is at most `value`, by binary search.
template <typename FirstOf>
__device__ __forceinline__ int find_sequence(const Params& p, int value, FirstOf first_of) {
  int sequence = 0;
  for (int end = p.batch; end - sequence > 1;) {
    const int middle = (sequence + end) / 2;
    if (first_of(middle) <= value) {
      sequence = middle;
    } else {
      end = middle;
    }
  }
  return sequence;
}

__device__ __forceinline__ bool is_left_to_ragged(const Params& p, int queries) {
  return queries * p.heads_per_kv_head.value <= p.ragged_rows;
}

/// Rounds a key up to where a step may start.
__device__ __forceinline__ int align_key(const Params& p, int key) {
  return (key + p.box_keys - 1) & -p.box_keys;
}

/// Reads the start and length of one packed sequence, kept inside `rows`.
__device__ __forceinline__ int2 packed_span(const int* offsets, int sequence, int rows) {
  const int start = clamp(offsets[sequence], 0, rows);
  return {start, clamp(offsets[sequence + 1], start, rows) - start};
}

__device__ __forceinline__ bool reads_lengths(const Params& p) {
  return p.q_offsets || p.kv_offsets || p.kv_lengths;
}

/// May be called before `wait_for_earlier_kernels`: it waits itself if it has lengths to read.
__device__ __forceinline__ Tile locate_tile(const Params& p, int index) {
  Tile tile;
  tile.split = p.splits.remainder(index);
  index = p.splits.quotient(index);
  const int section = p.section_tiles.quotient(index);
  const int in_section = index - section * p.section_tiles.value;
  const Divisor units = section == p.last_section ? p.last_section_units : p.section_units;
  int slot = units.quotient(in_section);
  const int unit = section * p.section_units.value + in_section - slot * units.value;

  tile.first_head = p.head_sets.remainder(unit) * p.packed_heads.value;
  tile.kv_head = p.heads_per_kv_head.quotient(tile.first_head);
  tile.sequence = p.head_sets.quotient(unit);

  if (reads_lengths(p)) wait_for_earlier_kernels();
  int2 queries{tile.sequence, p.q_rows};
  if (p.q_offsets) {
    tile.sequence = find_sequence(p, slot, [&](int sequence) { return first_slot(p, sequence); });
    slot -= first_slot(p, tile.sequence);
    queries = packed_span(p.q_offsets, tile.sequence, p.q_rows);
    if (is_left_to_ragged(p, queries.y)) queries.y = 0;
  }
  int2 keys{tile.sequence, p.kv_rows};
  if (p.kv_offsets) keys = packed_span(p.kv_offsets, tile.sequence, p.kv_rows);
  if (p.kv_lengths) keys.y = clamp(p.kv_lengths[tile.sequence], 0, keys.y);
  tile.q_batch = queries.x;
  tile.kv_batch = keys.x;
  tile.diagonal = keys.y - queries.y;

  const int rows = queries.y * p.packed_heads.value, tile_rows = p.tile_rows.value;
  // A block mask's blocks are aligned to the start of the sequence, so the tiles must be too.
  const int aligned_rows = p.mask.data ? (rows + tile_rows - 1) & -tile_rows : rows;
  tile.first_row = aligned_rows - (slot + 1) * tile_rows;
  const int end_row = min(tile.first_row + tile_rows, rows);
  tile.row_count = slot >= 0 && end_row > 0 ? rows : 0;

  const int first_key = p.packed_heads.quotient(max(tile.first_row, 0)) + tile.diagonal;
  const int last_key = p.packed_heads.quotient(max(end_row - 1, 0)) + tile.diagonal;
  tile.key_begin = max(first_key - p.window_left, 0);
  tile.key_end = clamp(last_key + p.window_right + 1, 0, keys.y);
  tile.common_begin = last_key - p.window_left;
  tile.common_end = first_key + p.window_right + 1;

  if (p.splits.value > 1) {
    const int whole_end = align_key(p, tile.key_end);
    const int share = p.splits.quotient(max(whole_end - tile.key_begin, 0) + p.splits.value - 1);
    const int part =
        p.step_keys.quotient(max(share, p.min_split_keys) + p.step_keys.value - 1) * p.step_keys.value;
    const int end = max(whole_end - tile.split * part, 0);
    tile.key_end = min(tile.key_end, end);
    tile.key_begin = max(tile.key_begin, end - part);
  } else {
    tile.split = kWhole;
  }
  return tile;
}

/// One iteration of a kernel's main loop. It loads the keys from `start` on, and masks those before `begin`.
struct alignas(16) Step {
  int start, begin;
  int needs_mask, is_last;
};

__device__ __forceinline__ Step make_step(const Tile& tile, int start, int keys, int begin) {
  return {start, begin, start < max(begin, tile.common_begin) || start + keys > tile.common_end, false};
}

/// Lists a tile's steps from its last key backwards, skipping the blocks that a block mask leaves out.
/// A tile with no keys gets one step, wholly masked. A whole warp walks together.
template <int Keys>
class KeyWalk {
 public:
  __device__ __forceinline__ KeyWalk(const Params& p, const Tile& tile)
      : begin_(tile.key_begin), end_(tile.key_end) {
    if (p.mask.data) {
      mask_row_ = p.mask.data + tile.sequence * p.mask.batch_stride + tile.first_head * p.mask.head_stride +
                  p.mask_block_size.quotient(tile.first_row) * p.mask.row_stride;
      unread_blocks_ = p.mask_block_size.quotient(end_ + p.mask.block_size - 1);
      find_run(p, tile);
    }
    if (end_ <= begin_) begin_ = end_ = 0;
    end_ = align_key(p, end_);
  }

  __device__ __forceinline__ Step next(const Params& p, const Tile& tile) {
    end_ -= Keys;
    Step step = make_step(tile, end_, Keys, begin_);
    if (p.mask.data && end_ <= begin_) find_run(p, tile);
    step.is_last = end_ <= begin_;
    return step;
  }

 private:
  /// Sets [begin_, end_) to the next run of kept blocks, or leaves it empty.
  __device__ __forceinline__ void find_run(const Params& p, const Tile& tile) {
    while (kept_ == 0 && unread_blocks_ > 0 && unread_blocks_ * p.mask.block_size > tile.key_begin) {
      unread_blocks_ -= kWarpSize;
      const int block = unread_blocks_ + lane_index();
      kept_ = __ballot_sync(kAllLanes, block >= 0 && mask_row_[block]);
    }
    begin_ = end_ = 0;
    if (kept_ == 0) return;
    const int gap = __clz(kept_);
    const int low_bit = kWarpSize - gap - __clz(~(kept_ << gap));
    kept_ &= (1u << low_bit) - 1;
    begin_ = max((unread_blocks_ + low_bit) * p.mask.block_size, tile.key_begin);
    end_ = min((unread_blocks_ + kWarpSize - gap) * p.mask.block_size, tile.key_end);
  }

  int begin_, end_;
  const uint8_t* mask_row_ = nullptr;
  /// Bit i of `kept_` stands for block `unread_blocks_` + i.
  int unread_blocks_ = 0;
  uint32_t kept_ = 0;
};

}  // namespace nk::attention
