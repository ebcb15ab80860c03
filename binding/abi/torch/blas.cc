#include "blas.h"

#include <map>
#include <string>

#include "os/failure.h"
#include "os/forwarding.h"
#include "stand_ins.h"

namespace nk::torch {

namespace {

template <class... Parameters>
auto blasFunction(const char* name) {
  void* absent = failingFunction(
      "The kernel asked for a cuBLAS handle (torch_get_current_cuda_blas_handle). Run `node-kernels install "
      "cublas`, and start the program again.");
  auto function = reinterpret_cast<int (*)(Parameters...)>(system::forwardingFunction(name, absent));
  return [=](Parameters... arguments) {
    if (int status = function(arguments...))
      throw Failure("KERNEL_FAILED",
                    std::string(name) + " failed with status " + std::to_string(status) + ".");
  };
}

}  // namespace

void* blasHandle(int device, void* stream) {
  // As in PyTorch, handles are never destroyed: that can crash once CUDA has begun to shut down.
  thread_local std::map<int, void*> handles;
  static const auto create = blasFunction<void**>("cublasCreate_v2");
  static const auto setStream = blasFunction<void*, void*>("cublasSetStream_v2");
  if (!handles.contains(device)) {
    void* handle;
    create(&handle);
    handles[device] = handle;
  }
  setStream(handles[device], stream);
  return handles[device];
}

}  // namespace nk::torch
