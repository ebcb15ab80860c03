// out = x + 1. Node checks the arguments against signature.json; the check here is for callers in Python.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/function.h>

namespace {

void addOne(tvm::ffi::TensorView out, tvm::ffi::TensorView x) {
  for (const auto& t : {out, x}) {
    TVM_FFI_CHECK(t.dtype() == (DLDataType{kDLFloat, 32, 1}) && t.IsContiguous() && t.numel() == x.numel() &&
                      t.device().device_type == kDLCPU,
                  ValueError)
        << "add_one needs contiguous float32 CPU tensors of one size";
  }
  auto* target = static_cast<float*>(out.data_ptr());
  auto* source = static_cast<const float*>(x.data_ptr());
  for (int64_t i = 0, count = x.numel(); i < count; ++i) target[i] = source[i] + 1;
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_one, addOne);
