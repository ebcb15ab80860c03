// out = x + value where mask is true, and x elsewhere. With no mask, value is added everywhere.
#include <cuda_fp16.h>
#include <tvm/ffi/extra/c_env_api.h>

#include "arguments.h"

namespace {

constexpr int kThreads = 256;

// One thread for each element. Half-precision elements are added in float32, and rounded once.
template <class Element>
__global__ void addScalarKernel(Element* out, const Element* x, float value, const bool* mask,
                                int64_t count) {
  int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < count) out[i] = !mask || mask[i] ? Element(float(x[i]) + value) : x[i];
}

template <class Element>
void launch(TensorView out, TensorView x, float value, const bool* mask) {
  // The caller's stream orders this kernel with its other work, and lets it be captured in a graph.
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, x.device().device_id));
  unsigned blocks = (x.numel() + kThreads - 1) / kThreads;
  addScalarKernel<<<blocks, kThreads, 0, stream>>>(static_cast<Element*>(out.data_ptr()),
                                                   static_cast<const Element*>(x.data_ptr()), value, mask,
                                                   x.numel());
}

// A `float` in signature.json arrives as a double, and an optional argument as an Optional.
void addScalar(TensorView out, TensorView x, double value, Optional<TensorView> mask) {
  checkArguments(out, x, mask, kDLCUDA);
  if (x.numel() == 0) return;  // CUDA refuses a grid of no blocks
  (x.dtype() == kFloat16 ? launch<__half> : launch<float>)(out, x, value, elementsOf(mask));
  cudaError_t error = cudaGetLastError();
  TVM_FFI_CHECK(error == cudaSuccess, RuntimeError) << cudaGetErrorString(error);
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_scalar, addScalar);
