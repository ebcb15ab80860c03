// Clusters: blocks that run together and reach each other's shared memory. They need sm_90. A launch that
// asks for none has clusters of one block.
#pragma once

#include "barrier.cuh"

namespace nk {

/// Waits for every thread of the cluster that has not exited. It does not order their writes.
__device__ __forceinline__ void cluster_sync_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

/// Also makes each thread's writes to its own block's shared memory visible. A full release would wait for
/// global memory too.
__device__ __forceinline__ void cluster_sync_shared() {
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_sync_relaxed();
}

/// The same place in the shared memory of the cluster's block `rank`.
template <typename Value>
__device__ __forceinline__ const Value* in_block(const Value* pointer, int rank) {
  return static_cast<const Value*>(__cluster_map_shared_rank(pointer, rank));
}

/// Arrives at the same barrier in the cluster's block `rank`.
__device__ __forceinline__ void arrive_in_block(Barrier& barrier, int rank) {
  asm volatile(
      "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(shared_address(&barrier)),
      "r"(rank)
      : "memory");
}

}  // namespace nk
