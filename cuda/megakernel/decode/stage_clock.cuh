// A profiler for the stages of a decode step. With -DNK_STAGE_CLOCK, a few blocks print their cycles per
// step.
#pragma once

#include <cstdint>
#include <cstdio>

namespace nk::megakernel {

/// Counter 2s times the wait for the input of stage s, and counter 2s + 1 times its GEMV. The counters named
/// here come after those.
enum Lap {
  kDeltaWait = 22,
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
