// Matrix products of tensors. The caller has checked shapes, dtypes and devices, and ordered the tensors on
// the current stream. The target shares no memory with the inputs, but it may be the residual itself.
#pragma once

#include "call.h"
#include "formats/formats.h"
#include "ops/matmul/problem.h"

namespace nk {

// Those that are absent are null. Each broadcasts to the shape that it needs.
struct LinearTerms {
  const TensorView *bias, *gate, *gateBias, *residual;
  matmul::Activation activation;
  // The formats of the weight and the gate, if their dtypes do not give them.
  const formats::Packing *weightPacking, *gatePacking;
};

// float32, float16 or bfloat16.
bool hasProductKernels(DLDataType dtype);
Element elementOf(DLDataType dtype);

// `request` is 0, or names kernels as `Tiling::decode` reads it.

// As torch.matmul.
void matrixProduct(const TensorView& target, const TensorView& left, const TensorView& right,
                   int64_t request = 0);
// `x` is [..., depth], and `weight` is [columns, depth]. On the CPU, its dtype may differ from the others'.
// The target and the residual have the dtype of `x`, or are both float32.
void linear(const TensorView& target, const TensorView& x, const TensorView& weight, const LinearTerms& terms,
            int64_t request = 0);

}  // namespace nk
