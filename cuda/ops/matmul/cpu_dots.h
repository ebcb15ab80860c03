// The CPU's kernels for weights whose rows are contiguous, plain or quantised. Every sum is a dot product of
// a row of `x` and a row of weights.
//
// All of them add the terms in the same order: each lane of a vector sums its own columns of a slice, the
// lanes are added pairwise, and the slices are added in turn. So a row's result does not depend on the other
// rows.
#pragma once

#include "formats/formats.h"

namespace nk::matmul {

/// A multiple of every format's block.
inline constexpr int kDotSlice = 1024;
/// Not a power of two, so that a tile's rows fall in different cache sets.
inline constexpr int kDotPitch = kDotSlice + 16;
/// The depth is padded with zeros to a multiple of this.
inline constexpr int kDotStep = 32;

struct WeightRows {
  const uint8_t* data;
  /// In bytes.
  int64_t pitch;
  int count, depth;
  formats::Packing packing;
  /// Whether each float32, here and in `x`, really holds two bfloat16 values. See `multiplies_pairs`.
  bool holds_pairs;
};

/// Whether this processor multiplies pairs of bfloat16 faster than it does floats. As in PyTorch, that
/// instruction counts subnormal numbers as zero.
bool multiplies_pairs();

/// The most rows for which `add_row_products` is faster than `add_slice_products`.
int few_rows(const WeightRows& weights);

/// Adds the products of whole rows of `x`, whose depth needs no padding, and each row of weights to `sums`.
/// Unless there is only one row, `x` and `sums` must have room for `few_rows`.
void add_row_products(const WeightRows& weights, const float* x, int rows, float* sums, int sums_pitch);

/// Adds the products over the slice from column `first` on. `x` holds that slice of `rows` rows, padded and
/// `kDotPitch` apart, and the rows of `sums` are `sums_pitch` apart.
void add_slice_products(const WeightRows& weights, int first, const float* x, int rows, float* sums,
                        int sums_pitch);

}  // namespace nk::matmul
