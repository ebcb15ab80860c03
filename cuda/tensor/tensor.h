// What Tensor itself needs from a device. Tensors may have any strides and dtype, and are not empty.
#pragma once

#include <dlpack/dlpack.h>

namespace nk::tensor {

void copy(const DLTensor& target, const DLTensor& source);
void fill(const DLTensor& target, double value);
// Over the last dimension of `source`, which `target` lacks. Floats of 16 bits or more.
void sum(const DLTensor& target, const DLTensor& source);
void randn(const DLTensor& target, int64_t seed);
// CUDA only. Writes a contiguous tensor to mapped host memory at `mailbox` + 16, then 1 to the word at
// `mailbox`.
void publish(const DLTensor& source, void* mailbox);

}  // namespace nk::tensor
