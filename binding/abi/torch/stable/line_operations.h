// The ATen operations that work along dimensions. They run the built-in kernels, on the current stream of the
// tensor's device.
#pragma once

#include <utility>

#include "operations.h"

namespace nk::torch {

// These two reduce over all dimensions if none is named.
TensorView sum(const TensorView& tensor, Sizes dimensions, bool keepDimensions, std::optional<int32_t> dtype);
TensorView amax(const TensorView& tensor, Sizes dimensions, bool keepDimensions);
// The values and their indices. The sort is stable, and NaN counts as the largest value.
std::pair<TensorView, TensorView> sort(const TensorView& tensor, int64_t dimension, bool descending);
// On a GPU, an index out of range is reported by the next read.
TensorView indexSelect(const TensorView& tensor, int64_t dimension, const TensorView& indices);
TensorView flip(const TensorView& tensor, Sizes dimensions);

}  // namespace nk::torch
