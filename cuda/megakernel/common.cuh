// Arithmetic on short runs of floats, which the stages of the decode kernel share.
#pragma once

#include "launch/kernel.cuh"
#include "megakernel.h"
#include "primitives/dynamic_shared.cuh"
#include "primitives/mma.cuh"
#include "primitives/shared_memory.cuh"
#include "primitives/warp.cuh"

namespace nk::megakernel {

template <int Count>
__device__ __forceinline__ Floats<Count> load_floats(const float* address) {
  return *reinterpret_cast<const Floats<Count>*>(address);
}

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
template <int Count>
__device__ __forceinline__ void warp_sums(float (&values)[Count]) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
#pragma unroll
    for (float& value : values) value += __shfl_xor_sync(kAllLanes, value, step);
  }
}

__device__ __forceinline__ float fast_exp(float x) { return fast_exp2(x * kLog2E); }
__device__ __forceinline__ float sigmoid(float x) { return __fdividef(1.f, 1.f + fast_exp(-x)); }
__device__ __forceinline__ float silu(float x) { return x * sigmoid(x); }
/// GELU in its tanh form, which uses that (1 + tanh(y)) / 2 is sigmoid(2 y).
__device__ __forceinline__ float gelu(float x) {
  return x * sigmoid(x * fmaf(0.07135482f * x, x, 1.5957691f));
}

__device__ __forceinline__ float inverse_rms(float sum_of_squares, Norm norm) {
  return rsqrtf(__fdividef(sum_of_squares, norm.size) + norm.epsilon);
}

/// RMS-normalizes a head whose values are spread over the warp's lanes.
template <int Count>
__device__ __forceinline__ Floats<Count> normalize_head(const Floats<Count>& values,
                                                        const Floats<Count>& weights, Norm norm) {
  return values * weights * inverse_rms(warp_sum(dot(values, values)), norm);
}

/// The factor that scales a DeltaNet query or key to unit length.
__device__ __forceinline__ float inverse_length(float sum_of_squares) {
  return rsqrtf(sum_of_squares + 1e-6f);
}

/// The logarithm of the decay by which a token multiplies the DeltaNet state.
__device__ __forceinline__ float log_decay(float projected, float log_rate, float bias) {
  const float x = projected + bias;
  return -fast_exp(log_rate) * (fmaxf(x, 0.f) + log1pf(fast_exp(-fabsf(x))));
}

/// The rotary embedding (RoPE) of a head, of which each lane has `Count` neighbouring values. The number of
/// rotated pairs is a multiple of `Count`, so all the partners of a lane's values are in one other lane.
template <int Count>
class Rotation {
 public:
  __device__ __forceinline__ Rotation(const StageEntry& entry, int position) {
    const int column = lane_index() * Count, pairs = entry.rotary_pairs;
    const bool is_first = column < pairs, rotates = column < 2 * pairs;
    partner_ = (is_first ? column + pairs : rotates ? column - pairs : column) / unsigned{Count};
    Floats<Count> frequencies{};
    if (rotates) frequencies = load_floats<Count>(entry.frequencies + (is_first ? column : column - pairs));
    const float scale = rotates ? entry.rotary_scale : 1;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      // The hardware's sine is accurate only near zero, so the angle is first reduced modulo 2 pi, with 2 pi
      // split into two floats (Cody-Waite reduction).
      const float angle = __fmul_rn(frequencies[i], position);
      const float turns = rintf(angle * 0.15915494f);
      __sincosf(fmaf(turns, 1.7484555e-7f, fmaf(turns, -6.2831855f, angle)), &sines_[i], &cosines_[i]);
    }
    cosines_ = cosines_ * scale;
    sines_ = sines_ * (is_first ? -scale : scale);
  }

  __device__ __forceinline__ Floats<Count> operator()(Floats<Count> values) const {
#pragma unroll
    for (int i = 0; i < Count; ++i)
      values[i] = fmaf(__shfl_sync(kAllLanes, values[i], partner_), sines_[i], values[i] * cosines_[i]);
    return values;
  }

 private:
  Floats<Count> cosines_, sines_;
  int partner_;
};

}  // namespace nk::megakernel
