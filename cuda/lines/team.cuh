// A thread's place in its team (see team.h), and the team's reductions and scans. Their order is fixed, so
// their results have the same bits on every run.
#pragma once

#include "launch/kernel.cuh"
#include "numbers.h"
#include "primitives/warp.cuh"
#include "team.h"

namespace nk::lines {

/// Every thread of a block must take part in `reduce` and `scan`, even one with no line. Their `shared` has
/// room for `interleave()` values for each warp, and can be used again at once.
struct Member {
  __device__ __forceinline__ explicit Member(const Teams& teams) : teams(teams) {
    const uint32_t group = teams.slices == 1 ? blockIdx.x : blockIdx.x / teams.slices;
    slice = blockIdx.x - group * teams.slices;
    lane = (threadIdx.x >> teams.interleave_bits) & (teams.lanes() - 1);
    line = int64_t{group} * (blockDim.x >> teams.lane_bits) +
           ((threadIdx.x & -teams.span()) >> teams.lane_bits) + (threadIdx.x & (teams.interleave() - 1));
  }

  __device__ __forceinline__ bool has_line() const { return line < teams.count; }
  __device__ __forceinline__ int64_t slice_start() const { return int64_t{slice} * teams.slice_length; }

  /// How much of a line of this length falls in the slice.
  __device__ __forceinline__ int slice_size(int64_t length) const {
    return min(length - slice_start(), int64_t{teams.slice_length});
  }

  /// Gives every member the combination of all their values. `combine` must be commutative.
  template <typename Value, typename Combine>
  __device__ __forceinline__ Value reduce(Value value, Value* shared, Combine combine) const {
    const int interleave = teams.interleave();
    auto among_lanes = [&](int width) {
#pragma unroll 1
      for (int step = interleave; step < width; step *= 2) value = combine(value, shuffle_xor(value, step));
    };
    among_lanes(min(teams.span(), kWarpSize));
    if (teams.span() <= kWarpSize) return value;
    share_among_warps(value, shared);
    const int entries = teams.span() / kWarpSize * interleave;
    value = shared[lane_index() & (entries - 1)];
#pragma unroll 1
    for (int i = lane_index() + kWarpSize; i < entries; i += kWarpSize) value = combine(value, shared[i]);
    among_lanes(min(entries, kWarpSize));
    return value;
  }

  template <typename Number>
  __device__ __forceinline__ Number sum(Number value, Number* shared) const {
    return reduce(value, shared, [](Number a, Number b) { return plus(a, b); });
  }

  /// Gives the sum of the earlier lanes' values, and sets `total` to that of the whole team's.
  template <typename Number>
  __device__ __forceinline__ Number scan(Number value, Number* shared, Number& total) const {
    const int interleave = teams.interleave(), width = min(teams.span(), kWarpSize);
    const int position = lane_index() & (width - 1);
#pragma unroll 1
    for (int step = interleave; step < width; step *= 2) {
      const Number earlier = __shfl_up_sync(kAllLanes, value, step);
      if (position >= step) value = plus(earlier, value);
    }
    Number before = __shfl_sync(kAllLanes, value, (lane_index() - interleave) & (kWarpSize - 1));
    if (position < interleave) before = 0;
    total = __shfl_sync(kAllLanes, value, lane_index() | (width - interleave));
    if (teams.span() <= kWarpSize) return before;
    share_among_warps(total, shared);
    total = 0;
#pragma unroll 1
    for (int warp = 0; warp < teams.span() / kWarpSize; ++warp) {
      if (warp == threadIdx.x / kWarpSize) before = plus(total, before);
      total = plus(total, shared[warp * interleave + (lane_index() & (interleave - 1))]);
    }
    return before;
  }

  const Teams& teams;
  int64_t line;
  int slice;
  int lane;

 private:
  template <typename Value>
  static __device__ __forceinline__ Value shuffle_xor(Value value, int mask) {
    uint32_t words[sizeof(Value) / 4];
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, mask);
    memcpy(&value, words, sizeof value);
    return value;
  }

  template <typename Value>
  __device__ __forceinline__ void share_among_warps(Value value, Value* shared) const {
    __syncthreads();
    if (lane_index() < teams.interleave())
      shared[threadIdx.x / kWarpSize * teams.interleave() + lane_index()] = value;
    __syncthreads();
  }
};

}  // namespace nk::lines
