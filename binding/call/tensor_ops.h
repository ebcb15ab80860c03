// Tensor operations for the binding's own use and for JavaScript's. They enqueue on the current stream of the
// target's device, whose context must be current. Unless noted, they call Storage::use on their operands,
// which orders that stream after earlier work on them.
#pragma once

#include "call.h"

namespace nk {

// Equal shapes; any strides and dtypes on one device. Between GPUs, both are contiguous and of one dtype.
void copy(const TensorView& target, const TensorView& source);
void fill(const TensorView& target, double value);
// See cuda/ops/tensor/tensor.h. The caller calls Storage::use on the source.
void publish(const TensorView& source, void* target, uint32_t* flag);

void defineTensorOps(Exports& exports);

}  // namespace nk
