// The stable interface's devices, streams, threads and errors.
#include <cstdlib>
#include <cstring>

#include "abi/torch/blas.h"
#include "shim.h"
#include "views.h"

struct DeviceGuardOpaque {
  nk::Device& previous;
};

// Handles of these two kinds are a DeviceGuardOpaque and a CUstream.
struct CUDAGuardOpaque;
struct StreamOpaque;

namespace nk::torch {

namespace {

thread_local std::string lastMessage;

void selectDevice(Device& device) {
  ActiveCall& call = activeCall();
  if (call.device != &device) device.activate();
  call.device = &device;
}

}  // namespace

Status recordFailure() noexcept {
  Failure failure("OUT_OF_MEMORY", "The process is out of host memory.");
  try {
    throw;
  } catch (const Failure& thrown) {
    failure = thrown;
  } catch (const std::bad_alloc&) {
  } catch (const std::exception& thrown) {
    failure = Failure("KERNEL_FAILED", thrown.what());
  } catch (...) {
    failure = Failure("KERNEL_FAILED", "The kernel threw an exception of unknown type.");
  }
  lastMessage = failure.what();
  if (ActiveCall* call = ActiveCall::current()) call->failure = failure;
  return 1;
}

ActiveCall& activeCall() {
  if (ActiveCall* call = ActiveCall::current()) return *call;
  refuse("a device or memory outside an op, or from a thread of its own");
}

Device& deviceFor(int32_t type, int32_t index) {
  Device& current = *activeCall().device;
  if (type == kCpuType) return current.runtime.device(kCpu);
  if (type != kCudaType) refuse("a device that is neither CPU nor CUDA");
  Device& device = current.runtime.device(index >= 0 ? index : std::max(current.ordinal, 0));
  if (&device != &current) current.activate();  // opening a device selects it
  return device;
}

// Devices and streams

NK_SHIM Status aoti_torch_get_current_device_index(int32_t* result) {
  return attempt([&] { *result = deviceFor(kCudaType, -1).ordinal; });
}

NK_SHIM Status aoti_torch_device_guard_set_index(DeviceGuardOpaque*, int32_t index) {
  return attempt([&] {
    if (index >= 0) selectDevice(deviceFor(kCudaType, index));
  });
}

NK_SHIM Status aoti_torch_create_device_guard(int32_t index, DeviceGuardOpaque** result) {
  return attempt([&] {
    Device& previous = *activeCall().device;
    if (index >= 0) selectDevice(deviceFor(kCudaType, index));
    *result = new DeviceGuardOpaque{previous};
  });
}

NK_SHIM Status aoti_torch_delete_device_guard(DeviceGuardOpaque* guard) {
  // Kernels call this from a destructor, where a reported failure would end the process.
  attempt([&] { selectDevice(guard->previous); });
  delete guard;
  return 0;
}

NK_SHIM Status aoti_torch_create_cuda_guard(int32_t index, CUDAGuardOpaque** result) {
  return aoti_torch_create_device_guard(index, reinterpret_cast<DeviceGuardOpaque**>(result));
}

NK_SHIM Status aoti_torch_cuda_guard_set_index(CUDAGuardOpaque*, int32_t index) {
  return aoti_torch_device_guard_set_index(nullptr, index);
}

NK_SHIM Status aoti_torch_delete_cuda_guard(CUDAGuardOpaque* guard) {
  return aoti_torch_delete_device_guard(reinterpret_cast<DeviceGuardOpaque*>(guard));
}

NK_SHIM Status aoti_torch_get_current_cuda_stream(int32_t index, void** result) {
  return attempt([&] { *result = deviceFor(kCudaType, index).stream().handle; });
}

// The pool holds only the current stream. Work that a kernel meant to overlap then runs in order.
NK_SHIM Status torch_get_cuda_stream_from_pool(bool, int32_t index, void** result) {
  return aoti_torch_get_current_cuda_stream(index, result);
}

NK_SHIM Status torch_set_current_cuda_stream(void* handle, int32_t index) {
  return attempt([&] {
    Device& device = deviceFor(kCudaType, index);
    if (handle == device.stream().handle) return;
    // A kernel may keep a stream from an earlier call.
    for (const auto& stream : device.streams) {
      if (stream->handle == handle) return activeCall().selectStream(*stream);
    }
    refuse(
        "a stream of its own to become the current one (torch_set_current_cuda_stream), which needs "
        "libtorch");
  });
}

NK_SHIM Status torch_get_current_cuda_blas_handle(void** result) {
  return attempt([&] {
    Device& device = deviceFor(kCudaType, -1);
    *result = blasHandle(device.ordinal, device.stream().handle);
  });
}

NK_SHIM Status torch_get_current_cuda_blas_handle_v2(bool, void** result) {
  return torch_get_current_cuda_blas_handle(result);
}

NK_SHIM Status aoti_torch_get_current_stream(int32_t index, StreamOpaque** result) {
  return aoti_torch_get_current_cuda_stream(index, reinterpret_cast<void**>(result));
}

NK_SHIM Status torch_stream_native_handle(StreamOpaque* stream, void** result) {
  return attempt([&] { *result = stream; });
}

// torch too identifies a stream that it did not create by its address.
NK_SHIM Status aoti_torch_stream_id(StreamOpaque* stream, int64_t* result) {
  return attempt([&] { *result = reinterpret_cast<int64_t>(stream); });
}

NK_SHIM Status aoti_torch_delete_stream(StreamOpaque*) { return 0; }

NK_SHIM Status torch_cuda_stream_synchronize(void* stream, int32_t index) {
  return attempt([&] {
    deviceFor(kCudaType, index).refuseInCapture("A kernel that waits for its stream");
    check(driver.cuStreamSynchronize(static_cast<CUstream>(stream)), "waiting for the GPU");
  });
}

// Threads: a kernel's parallel loops run on the calling one.

NK_SHIM Status torch_parallel_for(int64_t begin, int64_t end, int64_t, void (*body)(int64_t, int64_t, void*),
                                  void* context) {
  return attempt([&] {
    if (begin < end) body(begin, end, context);
  });
}

NK_SHIM Status torch_get_num_threads(uint32_t* result) {
  return attempt([&] { *result = 1; });
}

NK_SHIM Status torch_get_thread_idx(uint32_t* result) {
  return attempt([&] { *result = 0; });
}

// Errors

NK_SHIM const char* torch_exception_get_what_without_backtrace() { return lastMessage.c_str(); }

// Null, because torch's headers print anything else to stderr. The caller gets it as an error instead.
NK_SHIM const char* torch_exception_get_what() { return nullptr; }

NK_SHIM Status torch_c10_cuda_check_msg(int32_t error, const char* file, const char*, uint32_t line, bool,
                                        char** result) {
  *result = nullptr;
  if (error == 0) return 0;
  return attempt([&] {
    std::string text =
        activeCall().library.describeCudaError(error) + " at " + file + ":" + std::to_string(line);
    *result = strdup(text.c_str());
  });
}

NK_SHIM void torch_c10_cuda_free_error_msg(char* message) { std::free(message); }

// The one function of the interface that throws.
NK_SHIM void aoti_torch_check(bool condition, const char*, const char*, uint32_t, const char* message) {
  if (!condition) throw std::runtime_error(message);
}

NK_SHIM void aoti_torch_warn(const char*, const char*, uint32_t, const char* message) {
  ActiveCall* call = ActiveCall::current();
  if (!call) return;
  attempt([&] {
    auto process = call->device->runtime.env.Global().Get("process").As<Napi::Object>();
    process.Get("emitWarning")
        .As<Napi::Function>()
        .Call(process, {Napi::String::New(process.Env(), message)});
  });
}

NK_SHIM bool torch_is_warn_always_enabled() { return false; }

}  // namespace nk::torch
