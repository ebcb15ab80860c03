// The stage table, which tells the decode kernel where a model's tensors are. It has an entry for each GEMV
// of a step, in order, and lib/llm/engine/stage-table.ts writes it field by field.
#pragma once

#include <cstdint>

namespace nk::megakernel {

/// The size of an entry, and the most matrices in one.
inline constexpr int kEntryBytes = 256, kStageMatrices = 4;

/// A matrix whose rows are `row_bytes` apart, or if it is quantised, whose bands are (formats/tiles.h). Each
/// starts on a 16-byte boundary.
struct Weights {
  const char* data;
  /// Null, or a 16-bit value for each row.
  const void* bias;
  /// Null, or the column of the input that each stored column multiplies. Only DeltaNet's output projection
  /// may have one, and it moves whole heads.
  const int* column_order;
  int row_bytes, rows;
  /// One of `weight_formats`, and the columns that share a scale in the formats where that varies.
  int format, group_size;
};

/// A field that a stage has no use for is zero.
struct alignas(128) StageEntry {
  /// The projections that share the stage's input. In a mixture, the shared expert's follow the
  /// others'. The last entry has the LM head, and then the embedding.
  Weights matrices[kStageMatrices];
  /// The weights of the input's RMS norm, and of the norm that `ModelShape::norms_results` describes.
  const float *norm, *result_norm;
  /// The layer's KV pages, or its recurrent slots.
  char* memory;
  /// Unless null, receives the residual stream at the end of the layer, for a drafter. Only one-token steps
  /// write it.
  float* tap;

  // For DeltaNet's input projection. The convolution is [channels, 4], and the others have a value for each
  // head.
  const float *convolution, *log_rate, *step_bias;

  // For attention, which runs just before its output projection.
  const float *query_norm, *key_norm;
  /// RoPE rotates dimension i of a head with dimension i + `rotary_pairs`, by `frequencies[i]` radians for
  /// each position, and multiplies both by `rotary_scale`.
  const float* frequencies;
  int rotary_pairs;
  float rotary_scale;
  /// How many keys a query sees, its own included.
  int window;
};

static_assert(sizeof(StageEntry) == kEntryBytes);

}  // namespace nk::megakernel
