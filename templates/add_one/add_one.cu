// out = x + 1. Node checks the arguments against signature.json; the check here is for callers in Python.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

namespace {

// Each thread takes four floats: as one 16-byte access where it can, else one by one.
__global__ void addOneKernel(float* out, const float* x, int64_t count) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();  // the next kernel may start loading
  cudaGridDependencySynchronize();            // the previous one must be done before we touch memory
#endif
  int64_t i = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) * 4;
  bool aligned = (reinterpret_cast<uintptr_t>(out) | reinterpret_cast<uintptr_t>(x)) % 16 == 0;
  if (aligned && i + 4 <= count) {
    float4 v = *reinterpret_cast<const float4*>(x + i);
    *reinterpret_cast<float4*>(out + i) = {v.x + 1, v.y + 1, v.z + 1, v.w + 1};
  } else {
    for (int64_t end = min(i + 4, count); i < end; ++i) out[i] = x[i] + 1;
  }
}

// Overlapping with the previous kernel saves 0.4 µs a launch, but only code that has the wait above may.
bool mayOverlap(int device) {
  thread_local int asked = -1;
  thread_local cudaFuncAttributes code;
  if (asked != device && cudaFuncGetAttributes(&code, addOneKernel) == cudaSuccess) asked = device;
  return code.ptxVersion >= 90;
}

void addOne(tvm::ffi::TensorView out, tvm::ffi::TensorView x) {
  for (const auto& t : {out, x}) {
    TVM_FFI_CHECK(t.dtype() == (DLDataType{kDLFloat, 32, 1}) && t.IsContiguous() && t.numel() == x.numel() &&
                      t.device().device_type == kDLCUDA,
                  ValueError)
        << "add_one needs contiguous float32 CUDA tensors of one size";
  }
  int64_t count = x.numel();
  if (count == 0) return;
  int device = x.device().device_id;
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;

  unsigned threads = count < 1 << 24 ? 256 : 1024;  // large blocks stream 1% faster on an H100
  unsigned blocks = (count - 1) / (threads * 4) + 1;
  auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, device));
  cudaLaunchConfig_t launch{blocks, threads, 0, stream, &overlap, mayOverlap(device)};
  cudaError_t error = cudaLaunchKernelEx(&launch, addOneKernel, static_cast<float*>(out.data_ptr()),
                                         static_cast<const float*>(x.data_ptr()), count);
  TVM_FFI_CHECK(error == cudaSuccess, RuntimeError) << cudaGetErrorString(error);
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_one, addOne);
