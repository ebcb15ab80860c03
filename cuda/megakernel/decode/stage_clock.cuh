// Where a decode step's time goes. Built with -DNK_STAGE_CLOCK, a few blocks print their cycles per step.
#pragma once

#include <cstdint>
#include <cstdio>

namespace nk::megakernel {

/// Counters 2s and 2s + 1 are the wait for the input of product s and the product itself. These follow.
enum Lap {
  kDeltaWait = 20,
  kDeltaLap,
  kAttentionWait,
  kAttentionLap,
  kMergeLap,
  kRecheckLap,
  kSampleLap,
  kEmbedLap,
  kLaps
};

struct StageClock {
#ifdef NK_STAGE_CLOCK
  /// Lane i keeps counter i.
  uint32_t total = 0, last = clock();

  __device__ __forceinline__ void lap(int counter) {
    const uint32_t now = clock();
    if (threadIdx.x == counter) total += now - last;
    last = now;
  }

  __device__ __forceinline__ void report(int steps) const {
    if (steps > 1 && blockIdx.x % 64 == 1 && threadIdx.x < kLaps) {
      printf("block %d lap %d: %u\n", blockIdx.x, threadIdx.x, total / steps);
    }
  }
#else
  __device__ __forceinline__ void lap(int) {}
  __device__ __forceinline__ void report(int) const {}
#endif
};

}  // namespace nk::megakernel
