// The tvm-ffi functions that both back ends have.
#pragma once

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/function.h>

#include "tensor/tensor.h"

TVM_FFI_DLL_EXPORT_TYPED_FUNC(tensor_copy,
                              [](DLTensor* target, DLTensor* source) { nk::tensor::copy(*target, *source); });
TVM_FFI_DLL_EXPORT_TYPED_FUNC(tensor_fill,
                              [](DLTensor* target, double value) { nk::tensor::fill(*target, value); });
TVM_FFI_DLL_EXPORT_TYPED_FUNC(tensor_randn,
                              [](DLTensor* target, int64_t seed) { nk::tensor::randn(*target, seed); });
TVM_FFI_DLL_EXPORT_TYPED_FUNC(tensor_sum,
                              [](DLTensor* target, DLTensor* source) { nk::tensor::sum(*target, *source); });
