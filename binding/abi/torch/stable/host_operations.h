// The ATen operations that have no GPU kernel here. Plain loops compute them on the CPU. A GPU tensor is
// copied there and back, which waits for its stream and cannot be captured in a graph.
#pragma once

#include <utility>

#include "operations.h"

namespace nk::torch {

TensorView indexSelect(const TensorView& tensor, int64_t dimension, const TensorView& indices);
TensorView maskedSelect(const TensorView& tensor, const TensorView& mask);
TensorView flip(const TensorView& tensor, Sizes dimensions);
// The values and their indices. The sort is stable, and NaN counts as the largest value.
std::pair<TensorView, TensorView> sort(const TensorView& tensor, int64_t dimension, bool descending);
// Over all dimensions if none is named.
TensorView amax(const TensorView& tensor, Sizes dimensions, bool keepDimensions);
// left - alpha * right, for tensors of one dtype.
TensorView subtract(const TensorView& left, const TensorView& right, double alpha);
// CPU tensors only: a GPU kernel that multiplies matrices expects the speed of cuBLAS.
TensorView matmul(const TensorView& left, const TensorView& right);

}  // namespace nk::torch
