// Launching kernels: what the device offers, large shared memory, clusters and overlapped launches.
#pragma once

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>

namespace nk {

/// Waits until the stream's earlier kernels have finished and their writes are visible. A kernel started by
/// `launch` must call this before it reads or writes global memory.
__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the stream's next kernel start, and run as far as its `wait_for_earlier_kernels`.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct DeviceTraits {
  int ordinal;
  /// What the running code was compiled for, such as 75 or 90. It may be older than the device.
  int architecture;
  int multiprocessors;
  int shared_bytes_per_block;
  int shared_bytes_per_multiprocessor;
  int l2_bytes;
};

/// Describes the current device. Cached, so cheap to call before each launch.
cudaError_t current_device_traits(DeviceTraits* traits);

struct LaunchShape {
  dim3 blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
};

/// Launches `Kernel`, which has no static shared memory if it uses dynamic. From sm_90 on, its start overlaps
/// the end of the kernel before it.
template <auto Kernel, typename... Arguments>
cudaError_t launch(const DeviceTraits& device, const LaunchShape& shape, cudaStream_t stream,
                   const Arguments&... arguments) {
  static std::atomic<uint64_t> prepared_devices{0};
  const uint64_t device_bit = device.ordinal < 64 ? uint64_t{1} << device.ordinal : 0;
  if (shape.shared_bytes > 0 && !(prepared_devices & device_bit)) {
    const cudaError_t error = cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                   device.shared_bytes_per_block);
    if (error != cudaSuccess) return error;
    prepared_devices |= device_bit;
  }

  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t config{shape.blocks, dim3(shape.threads), size_t(shape.shared_bytes),
                            stream,       attributes,          0};
  if (device.architecture >= 90) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }
  if (shape.cluster > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {unsigned(shape.cluster), 1, 1};
  }
  return cudaLaunchKernelEx(&config, Kernel, arguments...);
}

}  // namespace nk
