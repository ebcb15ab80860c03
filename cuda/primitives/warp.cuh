// Exchanges between the lanes of a warp. All 32 lanes must call these together.
#pragma once

#include <cstdint>

#include "hardware.h"

namespace nk {

inline constexpr uint32_t kAllLanes = 0xffffffffu;

__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarpSize; }

/// Lane 0's value. The compiler then knows it to be uniform, and can keep it in a uniform register.
__device__ __forceinline__ int warp_uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ __forceinline__ int warp_index() { return warp_uniform(threadIdx.x / kWarpSize); }

/// The sum over each run of `Lanes` neighbouring lanes, given to all of them.
template <int Lanes = kWarpSize>
__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int step = 1; step < Lanes; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

/// The maximum over each run of `Lanes` neighbouring lanes, given to all of them.
template <int Lanes = kWarpSize>
__device__ __forceinline__ float warp_max(float value) {
#pragma unroll
  for (int step = 1; step < Lanes; step *= 2) value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

/// Transposes the 4 x 4 words that four neighbouring lanes hold. Applied to one row of four accumulator
/// blocks, it leaves each lane with 16 contiguous bytes to store.
__device__ __forceinline__ void quad_transpose(uint32_t (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = threadIdx.x & bit;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      const uint32_t received = __shfl_xor_sync(kAllLanes, upper ? words[i] : words[i | bit], bit);
      words[i] = upper ? received : words[i];
      words[i | bit] = upper ? words[i | bit] : received;
    }
  }
}

}  // namespace nk
