// Node checks a call against signature.json before it reaches the kernel. Python does not, so the op checks
// too.
#pragma once

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/optional.h>

using tvm::ffi::Optional;
using tvm::ffi::TensorView;

constexpr DLDataType kFloat32{kDLFloat, 32, 1};
constexpr DLDataType kFloat16{kDLFloat, 16, 1};
constexpr DLDataType kBool{kDLBool, 8, 1};

inline void checkArguments(TensorView out, TensorView x, Optional<TensorView> mask, DLDeviceType device) {
  auto fits = [&](TensorView tensor, DLDataType dtype) {
    return tensor.dtype() == dtype && tensor.IsContiguous() && tensor.numel() == x.numel() &&
           tensor.device().device_type == device && tensor.device().device_id == x.device().device_id;
  };
  TVM_FFI_CHECK(fits(x, kFloat32) || fits(x, kFloat16), ValueError)
      << "x must be a contiguous float32 or float16 tensor on the device that this variant is for";
  TVM_FFI_CHECK(fits(out, x.dtype()), ValueError) << "out must be contiguous, and like x";
  TVM_FFI_CHECK(!mask.has_value() || fits(mask.value(), kBool), ValueError)
      << "mask must be a contiguous bool tensor with the size and device of x";
}

// The elements of an optional mask, or null if the caller left it out.
inline const bool* elementsOf(Optional<TensorView> mask) {
  return mask.has_value() ? static_cast<const bool*>(mask.value().data_ptr()) : nullptr;
}
