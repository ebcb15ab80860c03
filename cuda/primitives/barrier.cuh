// Barriers in shared memory (mbarrier), which need sm_90, and named barriers.
#pragma once

#include "shared_memory.cuh"

namespace nk {

/// Waits at hardware barrier `id` (1 to 15; `__syncthreads` has 0) until `threads` have reached it.
__device__ __forceinline__ void named_barrier_sync(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// Counts towards barrier `id` without waiting.
__device__ __forceinline__ void named_barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

/// True in one lane of a converged warp.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(elected));
  return elected;
}

/// An mbarrier, which lives in shared memory. A phase completes when all its arrivals and expected bytes have
/// come.
struct Barrier {
  uint64_t state;

  /// Follow with `fence_barrier_init` and a block sync.
  __device__ __forceinline__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }

  __device__ __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  /// Arrives, and holds the phase open until asynchronous copies have delivered `bytes`.
  __device__ __forceinline__ void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  /// Waits for the end of the phase with this parity. On a new barrier, parity 1 passes at once.
  /// A wait that cannot end traps, so that a fault does not hang the device.
  __device__ __forceinline__ void wait(uint32_t parity) {
    asm volatile(
        "{\n.reg .pred done, stuck;\n.reg .u32 tries;\n"
        "mov.u32 tries, 0;\n"
        "RETRY:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "add.u32 tries, tries, 1;\n"
        "setp.eq.u32 stuck, tries, 0x4000000;\n"
        "@stuck trap;\n"
        "@!done bra RETRY;\n}" ::"r"(shared_address(this)),
        "r"(parity)
        : "memory");
  }
};

/// Makes newly initialised barriers visible to TMA.
__device__ __forceinline__ void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// A position in a ring of buffers. A reader waits on the stage's "full" barrier with `parity`, and a writer
/// on its "empty" barrier with `parity ^ 1`.
template <int Stages>
struct RingPosition {
  uint32_t stage = 0;
  uint32_t parity = 0;

  __device__ __forceinline__ void advance() {
    if (++stage == Stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

}  // namespace nk
