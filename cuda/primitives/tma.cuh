// Hopper's tensor copy engine: tensor maps on the host, tile loads on the device.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include "barrier.cuh"

namespace nk {

/// Describes a tensor of 16-bit elements, innermost axis first, for loads into the swizzled tile layout.
/// `strides` are in elements, multiples of 8, and strides[0] is 1; box[0] is `kPanelColumns`.
/// Coordinates outside `extents`, negative ones too, read as zeros.
template <int Rank>
cudaError_t make_tensor_map(CUtensorMap* map, const void* data, const int64_t (&extents)[Rank],
                            const int64_t (&strides)[Rank], const int (&box)[Rank],
                            CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B) {
  // Asked of the runtime, because nothing links to libcuda.
  static const auto encode = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, nullptr);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault, nullptr);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  if (!encode) return cudaErrorCallRequiresNewerDriver;

  cuuint64_t sizes[Rank], byte_strides[Rank];
  cuuint32_t box_sizes[Rank], steps[Rank];
  for (int axis = 0; axis < Rank; ++axis) {
    sizes[axis] = extents[axis];
    byte_strides[axis] = strides[axis] * 2;
    box_sizes[axis] = box[axis];
    steps[axis] = 1;
  }
  const CUresult result = encode(map, CU_TENSOR_MAP_DATA_TYPE_UINT16, Rank, const_cast<void*>(data), sizes,
                                 byte_strides + 1, box_sizes, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

// One thread calls each of the following. `map` must be a `const __grid_constant__` kernel parameter, and a
// load delivers the whole box's bytes to `barrier`, whatever part of it lies outside the tensor.

__device__ __forceinline__ void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                         int2 at) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
      "[%2];" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(at.x), "r"(at.y)
      : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t destination, const CUtensorMap& map, Barrier& barrier,
                                         int4 at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

/// Loads once for every block of the cluster whose bit is set in `ranks`, to the same place in each.
__device__ __forceinline__ void tma_load_multicast(uint32_t destination, const CUtensorMap& map,
                                                   Barrier& barrier, int4 at, uint16_t ranks) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(ranks)
      : "memory");
}

/// A hint to bring a box into L2.
__device__ __forceinline__ void tma_prefetch(const CUtensorMap& map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(at.x),
               "r"(at.y), "r"(at.z), "r"(at.w)
               : "memory");
}

/// Orders this thread's ordinary shared-memory accesses before later ones by TMA or wgmma.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace nk
