// The ATen operations that have no GPU kernel here. Plain loops compute them on the CPU. A GPU tensor is
// copied there and back, which waits for its stream and cannot be captured in a graph.
#pragma once

#include "operations.h"

namespace nk::torch {

TensorView maskedSelect(const TensorView& tensor, const TensorView& mask);
// left - alpha * right, for tensors of one dtype.
TensorView subtract(const TensorView& left, const TensorView& right, double alpha);
// CPU tensors only: a GPU kernel that multiplies matrices expects the speed of cuBLAS.
TensorView matmul(const TensorView& left, const TensorView& right);

}  // namespace nk::torch
