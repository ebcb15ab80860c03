// What Tensor itself needs from a device. Tensors may have any strides and dtype, and are not empty.
// A null `gpu` means the CPU.
#pragma once

#include <dlpack/dlpack.h>

#include "launch/gpu.h"

namespace nk::tensor {

void copy(Gpu* gpu, const DLTensor& target, const DLTensor& source);
void fill(Gpu* gpu, const DLTensor& target, double value);
void randn(Gpu* gpu, const DLTensor& target, int64_t seed);
// Writes a contiguous tensor to mapped host memory at `mailbox` + 16, then 1 to the word at
// `mailbox`.
void publish(Gpu& gpu, const DLTensor& source, void* mailbox);

}  // namespace nk::tensor
