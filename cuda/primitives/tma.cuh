// Tile loads by TMA, Hopper's tensor copy engine. `Gpu::tensor_map` describes the tensor on the host.
#pragma once

#include "barrier.cuh"

namespace nk {

// One thread calls each of the following. `map` must lie in the kernel's parameter, and a
// load delivers the whole box's bytes to `barrier`, whatever part of it lies outside the tensor.

__device__ __forceinline__ void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t destination, const TensorMap& map, Barrier& barrier,
                                         int2 at) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
      "[%2];" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(at.x), "r"(at.y)
      : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t destination, const TensorMap& map, Barrier& barrier,
                                         int4 at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

/// For a tensor of five axes: `outer` is the last coordinate.
__device__ __forceinline__ void tma_load(uint32_t destination, const TensorMap& map, Barrier& barrier,
                                         int4 at, int outer) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(outer)
      : "memory");
}

/// A hint to bring a box into L2.
__device__ __forceinline__ void tma_prefetch(const TensorMap& map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map), "r"(at.x),
               "r"(at.y), "r"(at.z), "r"(at.w)
               : "memory");
}

__device__ __forceinline__ void tma_prefetch(const TensorMap& map, int4 at, int outer) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(outer)
               : "memory");
}

/// Orders this thread's ordinary shared-memory accesses before later ones by TMA or wgmma.
__device__ __forceinline__ void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace nk
