// Vector loads, stores and arithmetic for a few neighbouring floats that one thread holds.
#pragma once

#include "numeric.cuh"
#include "warp.cuh"

namespace nk {

template <int Count>
__device__ __forceinline__ Floats<Count> load_floats(const float* address) {
  return *reinterpret_cast<const Floats<Count>*>(address);
}

/// Loads 16-bit elements as floats.
template <int Count, typename T>
__device__ __forceinline__ Floats<Count> load_elements(const T* address) {
  const auto pairs = *reinterpret_cast<const Run<uint32_t, Count / 2>*>(address);
  Floats<Count> values;
#pragma unroll
  for (int i = 0; i < Count / 2; ++i) {
    const float2 pair = unpack_pair<T>(pairs[i]);
    values[2 * i] = pair.x;
    values[2 * i + 1] = pair.y;
  }
  return values;
}

template <int Count, typename T>
__device__ __forceinline__ void store_elements(T* address, const Floats<Count>& values) {
  Run<uint32_t, Count / 2> pairs;
#pragma unroll
  for (int i = 0; i < Count / 2; ++i) pairs[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
  *reinterpret_cast<Run<uint32_t, Count / 2>*>(address) = pairs;
}

template <int Count>
__device__ __forceinline__ float dot(const Floats<Count>& a, const Floats<Count>& b) {
  float sum = a[0] * b[0];
#pragma unroll
  for (int i = 1; i < Count; ++i) sum = fmaf(a[i], b[i], sum);
  return sum;
}

template <int Count>
__device__ __forceinline__ Floats<Count> operator*(Floats<Count> a, const Floats<Count>& b) {
#pragma unroll
  for (int i = 0; i < Count; ++i) a[i] *= b[i];
  return a;
}

template <int Count>
__device__ __forceinline__ Floats<Count> operator*(Floats<Count> a, float factor) {
#pragma unroll
  for (int i = 0; i < Count; ++i) a[i] *= factor;
  return a;
}

/// `warp_sum` of several values, stepping through them together so that the shuffles' latencies overlap.
template <int Lanes = kWarpSize, int Count>
__device__ __forceinline__ void warp_sums(float (&values)[Count]) {
#pragma unroll
  for (int step = 1; step < Lanes; step *= 2) {
#pragma unroll
    for (float& value : values) value += __shfl_xor_sync(kAllLanes, value, step);
  }
}

/// The sum of `value` over this lane and those before it (an inclusive scan).
template <typename Number>
__device__ __forceinline__ Number warp_running_sum(Number value) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    const Number earlier = __shfl_up_sync(kAllLanes, value, step);
    if (lane_index() >= step) value += earlier;
  }
  return value;
}

/// The hardware's sine is accurate only near zero, so the angle is first reduced modulo 2 pi, with 2 pi split
/// into two floats (Cody-Waite reduction).
__device__ __forceinline__ void fast_sincos(float angle, float& sine, float& cosine) {
  const float turns = rintf(angle * 0.15915494f);
  __sincosf(fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, angle)), &sine, &cosine);
}

}  // namespace nk
