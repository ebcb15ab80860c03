// Builds a block mask from block scores.
#pragma once

#include <algorithm>
#include <cstdint>

#include "launch/gpu.h"

namespace nk::attention {

/// `scores` and `mask` are contiguous [rows, key_blocks], where rows count query blocks fastest.
struct BlockSelection {
  const float* scores;
  uint8_t* mask;
  int rows, query_blocks, key_blocks;
  /// These sizes are in tokens. They locate the causal diagonal.
  int block_size, query_length, key_length;
  bool causal;
  /// Always kept: the first `sink` blocks, and those within `local` - 1 blocks of the diagonal ones.
  int sink, local;
  /// Of the others, the `top` best are kept, if they score at least `threshold` times the row's best.
  int top;
  /// Zero turns the threshold off.
  float threshold;
};

/// Which blocks of one row may be kept at all, and which are kept whatever their scores.
struct RowRule {
  /// The blocks that hold the keys lined up with this row's queries.
  int first_diagonal, last_diagonal;
  /// No block from here on is kept.
  int end;

  NK_ANYWHERE RowRule(const BlockSelection& s, int row) {
    const int first_query = row % s.query_blocks * s.block_size, shift = s.key_length - s.query_length;
    const auto block_of = [&](int key) { return (key < 0 ? key - s.block_size + 1 : key) / s.block_size; };
    first_diagonal = block_of(first_query + shift);
    last_diagonal = block_of(std::min(first_query + s.block_size, s.query_length) - 1 + shift);
    end = s.causal ? last_diagonal + 1 : s.key_blocks;
  }

  NK_ANYWHERE bool is_forced(const BlockSelection& s, int block) const {
    const bool is_local = s.local > 0 && block > first_diagonal - s.local && block < last_diagonal + s.local;
    return block < end && (block < s.sink || is_local);
  }
};

/// Each warp takes one row.
inline constexpr int kSelectionWarps = 4;

NK_DECLARE_KERNEL(select_blocks, BlockSelection)

inline void select_blocks(Gpu& gpu, const BlockSelection& selection) {
  gpu.launch(kernels::select_blocks, {},
             {{ceil_div(selection.rows, kSelectionWarps)}, kSelectionWarps * kWarpSize}, selection);
}

void select_blocks_on_cpu(const BlockSelection& selection);

}  // namespace nk::attention
