// The ATen operations that have no GPU kernel here. Plain loops compute them on the CPU. A GPU tensor is
// copied there and back, which waits for its stream and cannot be captured in a graph.
#pragma once

#include "operations.h"

namespace nk::torch {

TensorView maskedSelect(const TensorView& tensor, const TensorView& mask);
// left - alpha * right, for tensors of one dtype.
TensorView subtract(const TensorView& left, const TensorView& right, double alpha);
// float32, float16 and bfloat16 use the built-in kernels. Other dtypes work only on the CPU, since loops
// there would be far too slow for a GPU kernel that expects cuBLAS.
TensorView matmul(const TensorView& left, const TensorView& right);

}  // namespace nk::torch
