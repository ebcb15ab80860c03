// Builds a block mask from block scores.
#pragma once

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

/// Each warp takes one row.
inline constexpr int kSelectionWarps = 4;

NK_DECLARE_KERNEL(select_blocks, BlockSelection)

inline void select_blocks(Gpu& gpu, const BlockSelection& selection) {
  gpu.launch(kernels::select_blocks, {},
             {{ceil_div(selection.rows, kSelectionWarps)}, kSelectionWarps * kWarpSize}, selection);
}

}  // namespace nk::attention
