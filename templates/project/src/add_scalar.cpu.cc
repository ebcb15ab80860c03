// out = x + value where mask is true, and x elsewhere. With no mask, value is added everywhere.
#include "arguments.h"

namespace {

// Half-precision elements are added in float32, and rounded once.
template <class Element>
void run(TensorView out, TensorView x, float value, const bool* mask) {
  auto* target = static_cast<Element*>(out.data_ptr());
  auto* source = static_cast<const Element*>(x.data_ptr());
  for (int64_t i = 0, count = x.numel(); i < count; ++i) {
    target[i] = !mask || mask[i] ? Element(float(source[i]) + value) : source[i];
  }
}

// A `float` in signature.json arrives as a double, and an optional argument as an Optional.
void addScalar(TensorView out, TensorView x, double value, Optional<TensorView> mask) {
  checkArguments(out, x, mask, kDLCPU);
  (x.dtype() == kFloat16 ? run<_Float16> : run<float>)(out, x, value, elementsOf(mask));
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_scalar, addScalar);
