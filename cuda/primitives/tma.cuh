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

/// `policy` tells L2 how long to keep the data: see bulk_copy.cuh.
__device__ __forceinline__ void tma_load_with_policy(uint32_t destination, const TensorMap& map,
                                                     Barrier& barrier, int4 at, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "l"(policy)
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

/// Delivers the box to the same addresses, data and barrier, in each block of the cluster that `blocks` has a
/// bit for.
__device__ __forceinline__ void tma_multicast(uint32_t destination, const TensorMap& map, Barrier& barrier,
                                              int4 at, uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(destination),
      "l"(&map), "r"(shared_address(&barrier)), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(blocks)
      : "memory");
}

/// Starts writing a box from shared memory. Whatever part of it lies outside the tensor is dropped.
__device__ __forceinline__ void tma_store(const TensorMap& map, uint32_t source, int4 at) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5}], [%1];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(source), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

/// Waits until at most `Pending` of this thread's stores have yet to read their shared memory.
template <int Pending>
__device__ __forceinline__ void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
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
