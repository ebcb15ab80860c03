// The ATen operations that only describe the same memory anew. They follow torch's rules: a negative
// dimension counts from the end, and bad arguments throw.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "core/storage.h"

namespace nk::torch {

using Sizes = std::span<const int64_t>;

inline Sizes shapeOf(const TensorView& tensor) { return {tensor.shape, static_cast<size_t>(tensor.ndim)}; }

[[noreturn]] void refuse(const std::string& request);
std::string formatSizes(Sizes sizes);
int wrapDimension(int64_t dimension, int count);

// How many elements lie from the first of such a tensor to its last.
int64_t spanOf(Sizes shape, Sizes strides);

// With this shape and contiguous strides.
TensorView withShape(TensorView tensor, Sizes shape);
// Replaces a size of -1.
TensorView withInferredShape(const TensorView& tensor, Sizes shape);
// Nothing if the strides allow no such view.
std::optional<TensorView> tryView(const TensorView& tensor, Sizes shape);

TensorView transpose(TensorView tensor, int64_t first, int64_t second);
TensorView permute(const TensorView& tensor, Sizes order);
TensorView narrow(const TensorView& tensor, int64_t dimension, int64_t start, int64_t length);
TensorView slice(TensorView tensor, int64_t dimension, std::optional<int64_t> start,
                 std::optional<int64_t> end, int64_t step);
TensorView select(const TensorView& tensor, int64_t dimension, int64_t index);
TensorView squeeze(TensorView tensor, int64_t dimension);
TensorView unsqueeze(TensorView tensor, int64_t dimension);
TensorView expand(const TensorView& tensor, Sizes shape);
TensorView reinterpret(TensorView tensor, DLDataType dtype);

}  // namespace nk::torch
