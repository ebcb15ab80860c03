// What Tensor itself needs from a device. Tensors may have any strides and dtype, and are not empty.
// A null `gpu` means the CPU.
#pragma once

#include <dlpack/dlpack.h>

#include "launch/gpu.h"

namespace nk::tensor {

void copy(Gpu* gpu, const DLTensor& target, const DLTensor& source);
void fill(Gpu* gpu, const DLTensor& target, double value);
void randn(Gpu* gpu, const DLTensor& target, int64_t seed);
// Copies a contiguous tensor to `target`, then writes 1 to `flag`. Both are in mapped host memory, and
// `target` is aligned to 16 bytes.
void publish(Gpu& gpu, const DLTensor& source, void* target, uint32_t* flag);

}  // namespace nk::tensor
