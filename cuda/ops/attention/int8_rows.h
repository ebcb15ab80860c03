// The 8-bit KV cache. A row of K or V is one byte for each column, and then a bfloat16 scale for each quarter
// of the padded head. A byte b stands for (b - 128) * scale.
#pragma once

#include "attention.h"

namespace nk::attention {

constexpr int int8_row_bytes(int head_size) { return head_size + kInt8ScaleBytes; }
constexpr int int8_group_columns(int head_size) {
  return padded_head_size(head_size) / (kInt8ScaleBytes / 2);
}

inline constexpr int kInt8Zero = 128;

/// A group's scale is its largest magnitude times this, rounded towards zero, so no value passes 127 steps.
/// An infinity or a NaN stays in the scale, and so still reaches the result.
inline constexpr float kInt8Step = 1.f / 126;

/// The factor that turns a group's values into steps. That of a tiny scale would overflow.
NK_ANYWHERE float inverse_of_scale(float scale) { return scale > 1e-30f ? 1 / scale : 0; }

}  // namespace nk::attention
