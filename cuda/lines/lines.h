// A tensor as a batch of lines. A line is the elements that differ only in their index along one dimension:
// what a reduction, a softmax or a sort works on.
#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "primitives/arithmetic.h"

namespace nk::lines {

inline constexpr int kMostDimensions = 8;

/// One offset or stride, in elements, for each of an op's tensors.
template <int Tensors>
struct Offsets {
  int64_t of[Tensors];
};

/// Numbers the positions of an index space that several tensors share. Dimension 0 is the innermost.
template <int Tensors>
struct Batch {
  /// Adds a dimension outside the others, and merges it with the last one if the strides allow that.
  void add_outer(int64_t size, const Offsets<Tensors>& steps) {
    count *= size;
    if (size == 1) return;
    bool merges = rank > 0;
    for (int i = 0; merges && i < Tensors; ++i)
      merges = steps.of[i] == strides[rank - 1].of[i] * shape[rank - 1];
    if (merges) {
      shape[rank - 1] *= size;
    } else {
      shape[rank] = size;
      strides[rank++] = steps;
    }
  }

  NK_ANYWHERE Offsets<Tensors> offsets(uint64_t number) const {
    Offsets<Tensors> result{};
    int dim = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (; dim + 1 < rank; ++dim) {
      const uint64_t outer = number / shape[dim];
      const int64_t position = number - outer * shape[dim];
      for (int i = 0; i < Tensors; ++i) result.of[i] += position * strides[dim].of[i];
      number = outer;
    }
    for (int i = 0; i < Tensors; ++i) result.of[i] += static_cast<int64_t>(number) * strides[dim].of[i];
    return result;
  }

  int rank = 0;
  int64_t count = 1;
  int64_t shape[kMostDimensions] = {1};
  Offsets<Tensors> strides[kMostDimensions] = {};
};

/// The tensors of an op on lines, as indices into `Offsets`.
enum Role { kInput, kOutput, kIndices };

struct Lines {
  /// Whether neighbouring lines lie closer together in the input than a line's own elements, as columns do.
  bool are_interleaved() const {
    const int64_t apart = std::abs(batch.strides[0].of[kInput]);
    return apart != 0 && apart < std::abs(steps.of[kInput]);
  }

  /// Whether each `width` neighbouring lines of the input, at `data`, lie side by side, as aligned 16-byte
  /// vectors.
  bool has_column_vectors(const void* data, int width) const {
    int64_t multiples = batch.shape[0] | steps.of[kInput];
    for (int i = 1; i < batch.rank; ++i) multiples |= batch.strides[i].of[kInput];
    return are_interleaved() && batch.strides[0].of[kInput] == 1 && multiples % width == 0 &&
           reinterpret_cast<uintptr_t>(data) % 16 == 0;
  }

  /// Where each line starts.
  Batch<3> batch;
  int64_t length = 1;
  /// From one element of a line to the next.
  Offsets<3> steps{{1, 1, 1}};
};

/// The lines of `x` along `dim`. An output may be null. It has the shape of `x` but for its size along `dim`,
/// or, if the op `reduces`, that of `x` without `dim`, give or take dimensions of size 1.
inline Lines lines_of(const DLTensor& x, int dim, const DLTensor* output, const DLTensor* indices,
                      bool reduces = false) {
  struct Dimension {
    int64_t size;
    Offsets<3> strides;
  } dimensions[kMostDimensions] = {};
  Lines lines;
  int count = 0;
  const DLTensor* tensors[] = {&x, output, indices};
  for (int role : {kIndices, kOutput, kInput}) {
    const DLTensor* tensor = tensors[role];
    count = 0;
    for (int i = tensor ? tensor->ndim - 1 : -1; i >= 0; --i) {
      if (i == dim && (role == kInput || !reduces)) {
        if (tensor->shape[i] > 1) lines.steps.of[role] = tensor->strides[i];
      } else if (tensor->shape[i] != 1) {
        dimensions[count].size = tensor->shape[i];
        dimensions[count++].strides.of[role] = tensor->strides[i];
      }
    }
  }
  if (x.ndim > 0) lines.length = x.shape[dim];
  // Lines are numbered in the order in which they lie in the input.
  for (Dimension* next = dimensions; next < dimensions + count; ++next) {
    std::iter_swap(next, std::min_element(next, dimensions + count, [](const auto& a, const auto& b) {
                     return std::abs(a.strides.of[kInput]) < std::abs(b.strides.of[kInput]);
                   }));
    lines.batch.add_outer(next->size, next->strides);
  }
  return lines;
}

}  // namespace nk::lines
