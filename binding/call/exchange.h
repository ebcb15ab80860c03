#pragma once

#include "exports.h"

namespace nk {

// The result keeps the storage until its deleter is called, which any thread may do.
DLManagedTensorVersioned* exportTensor(const TensorView& tensor);
// Takes ownership of `managed`, also when it throws.
TensorView importTensor(Runtime& runtime, DLManagedTensorVersioned* managed);

void defineDLPack(Exports& exports);

}  // namespace nk
