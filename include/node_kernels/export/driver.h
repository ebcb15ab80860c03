// Loads and launches an exported library's Triton kernels. The driver is opened at the first call, so the
// library needs no CUDA runtime, and loads on a machine with no GPU.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <mutex>

#include "arithmetic.h"

#define NK_DRIVER_FUNCTIONS(X) \
  X(cuGetErrorString)          \
  X(cuDeviceGetAttribute)      \
  X(cuDevicePrimaryCtxRetain)  \
  X(cuCtxGetCurrent)           \
  X(cuCtxSetCurrent)           \
  X(cuModuleLoadDataEx)        \
  X(cuModuleGetFunction)       \
  X(cuFuncSetAttribute)        \
  X(cuLaunchKernelEx)

// Defines `name` as the bytes of a file.
#define NK_EMBED(name, path)                                                                       \
  asm(".pushsection .rodata\n.balign 64\n" #name ":\n.incbin \"" path "\"\n.byte 0\n.popsection"); \
  extern "C" __attribute__((visibility("hidden"))) const char name[]

namespace nk::exported {

constexpr int kMaxGpus = 64;

struct Driver {
#define NK_DECLARE(name) decltype(&::name) name;
  NK_DRIVER_FUNCTIONS(NK_DECLARE)
#undef NK_DECLARE
};

inline const Driver& driver() {
  static const Driver functions = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    auto find = [library](const char* name) {
      if (void* symbol = library ? dlsym(library, name) : nullptr) return symbol;
      throw Error{"RuntimeError", "This kernel needs an NVIDIA driver for CUDA 12 or later."};
    };
#define NK_FIND(name) reinterpret_cast<decltype(&::name)>(find(#name)),
    return Driver{NK_DRIVER_FUNCTIONS(NK_FIND)};
#undef NK_FIND
  }();
  return functions;
}

inline void check(CUresult result, const char* action, const char* subject) {
  if (result == CUDA_SUCCESS) return;
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  throw Error{
      result == CUDA_ERROR_OUT_OF_MEMORY ? "MemoryError" : "RuntimeError",
      std::string("Could not ") + action + " " + subject + ": " + (reason ? reason : "unknown error")};
}

struct Gpu {
  int ordinal, major, minor, multiprocessors;
  CUcontext context;
};

// Makes a value for one GPU at its first use, from any thread.
template <class Value>
class ForEachGpu {
 public:
  const Value& get(int ordinal, auto make) {
    if (!ready_.at(ordinal).load(std::memory_order_acquire)) {
      std::lock_guard lock(mutex_);
      if (!ready_[ordinal]) values_[ordinal] = make();
      ready_[ordinal] = true;
    }
    return values_[ordinal];
  }

 private:
  std::mutex mutex_;
  std::array<std::atomic<bool>, kMaxGpus> ready_{};
  std::array<Value, kMaxGpus> values_{};
};

inline const Gpu& gpuAt(int ordinal) {
  static ForEachGpu<Gpu> gpus;
  return gpus.get(ordinal, [ordinal] {
    auto attribute = [ordinal](CUdevice_attribute name) {
      int value = 0;
      check(driver().cuDeviceGetAttribute(&value, name, ordinal), "query", "the GPU");
      return value;
    };
    Gpu gpu{ordinal, attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), nullptr};
    check(driver().cuDevicePrimaryCtxRetain(&gpu.context, ordinal), "open", "the GPU");
    return gpu;
  });
}

// Makes a GPU the thread's current one for a while. Node has done so already, but Python may not have.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu) : own_(gpu.context) {
    check(driver().cuCtxGetCurrent(&previous_), "select", "the GPU");
    if (previous_ != own_) check(driver().cuCtxSetCurrent(own_), "select", "the GPU");
  }
  ContextScope(const ContextScope&) = delete;
  ~ContextScope() {
    if (previous_ != own_) driver().cuCtxSetCurrent(previous_);
  }

 private:
  CUcontext own_, previous_ = nullptr;
};

using Grid = std::array<Int, 3>;

// One build of a Triton kernel.
struct Kernel {
  const char* cubin;
  const char* name;
  unsigned threads, sharedBytes, clusterSize;
  bool cooperative, dependent;
  ForEachGpu<CUfunction> functions{};

  CUfunction load() const {
    CUmodule module;
    CUfunction function;
    check(driver().cuModuleLoadDataEx(&module, cubin, 0, nullptr, nullptr), "load", name);
    check(driver().cuModuleGetFunction(&function, module, name), "load", name);
    check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, sharedBytes),
          "reserve the shared memory of", name);
    return function;
  }

  // As in Triton, the grid counts clusters, and an empty one launches nothing.
  void launch(const Gpu& gpu, CUstream stream, const Grid& grid, void** arguments) {
    if (min(grid[0], grid[1], grid[2]) <= 0) return;
    CUlaunchAttribute attributes[3]{};
    unsigned count = 0;
    auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
      attributes[count].id = id;
      return attributes[count++].value;
    };
    if (cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
    if (dependent)
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
    if (clusterSize > 1) add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {clusterSize, 1, 1};
    auto [x, y, z] = grid;
    CUlaunchConfig config{narrow<unsigned>(x * clusterSize),
                          narrow<unsigned>(y),
                          narrow<unsigned>(z),
                          threads,
                          1,
                          1,
                          sharedBytes,
                          stream,
                          attributes,
                          count};
    CUfunction function = functions.get(gpu.ordinal, [this] { return load(); });
    check(driver().cuLaunchKernelEx(&config, function, arguments, nullptr), "launch", name);
  }
};

}  // namespace nk::exported
