#include <utility>

#include "launch.cuh"

namespace nk {
namespace {

// Never run: its attributes tell which architecture's code the driver picked.
__global__ void architecture_probe() {}

}  // namespace

cudaError_t current_device_traits(DeviceTraits* traits) {
  thread_local DeviceTraits cached{-1};
  DeviceTraits found{};
  if (const cudaError_t error = cudaGetDevice(&found.ordinal)) return error;
  if (found.ordinal != cached.ordinal) {
    cudaFuncAttributes probe;
    if (const cudaError_t error = cudaFuncGetAttributes(&probe, architecture_probe)) return error;
    found.architecture = probe.ptxVersion;
    const std::pair<int*, cudaDeviceAttr> queries[] = {
        {&found.multiprocessors, cudaDevAttrMultiProcessorCount},
        {&found.shared_bytes_per_block, cudaDevAttrMaxSharedMemoryPerBlockOptin},
        {&found.shared_bytes_per_multiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor},
        {&found.l2_bytes, cudaDevAttrL2CacheSize}};
    for (const auto& [field, attribute] : queries) {
      if (const cudaError_t error = cudaDeviceGetAttribute(field, attribute, found.ordinal)) return error;
    }
    cached = found;
  }
  *traits = cached;
  return cudaSuccess;
}

}  // namespace nk
