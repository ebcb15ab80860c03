#include "tensor/exports.h"

TVM_FFI_DLL_EXPORT_TYPED_FUNC(tensor_publish, [](DLTensor* source, int64_t mailbox) {
  nk::tensor::publish(*source, reinterpret_cast<void*>(mailbox));
});
