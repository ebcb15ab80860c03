// Arithmetic on short runs of floats, which the stages of the decode kernel share.
#pragma once

#include "launch/kernel.cuh"
#include "megakernel.h"
#include "primitives/dynamic_shared.cuh"
#include "primitives/floats.cuh"
#include "primitives/mma.cuh"
#include "primitives/shared_memory.cuh"
#include "primitives/warp.cuh"

namespace nk::megakernel {

/// An address from the stage table. The compiler cannot tell that it is in global memory, and would use
/// slower generic loads and stores.
template <typename T>
__device__ __forceinline__ T* in_global(T* address) {
  __builtin_assume(__isGlobal(address));
  return address;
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
    if (rotates)
      frequencies = load_floats<Count>(in_global(entry.frequencies) + (is_first ? column : column - pairs));
    const float scale = rotates ? entry.rotary_scale : 1;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      fast_sincos(__fmul_rn(frequencies[i], position), sines_[i], cosines_[i]);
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
