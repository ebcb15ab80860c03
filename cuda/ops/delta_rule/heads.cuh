// What the recurrent and the chunked kernels both do to a head of 128.
#pragma once

#include "delta_rule.h"
#include "formulas.h"
#include "launch/kernel.cuh"
#include "primitives/floats.cuh"
#include "primitives/shared_memory.cuh"

namespace nk::delta_rule {

/// In the output's norm, this many neighbouring lanes share a token, with eight columns each.
inline constexpr int kNormLanes = kHeadSize / 8;

/// The first input channel of a head's queries (part 0), keys (1) or values (2).
__device__ __forceinline__ int first_channel(const Params& p, int part, int key_head, int head) {
  return (part * p.key_heads + (part < 2 ? key_head : head)) * kHeadSize;
}

/// A token's write strength (beta), and the logarithm of its decay.
template <typename T>
__device__ __forceinline__ float2 load_gates(const Params& p, int row, int head) {
  return {sigmoid(*p.beta.at<T>(row, head)),
          log_decay(*p.step.at<T>(row, head), fast_exp(p.log_rate[head]), p.step_bias[head])};
}

/// The output's norm and gate. The whole warp calls this.
__device__ __forceinline__ Floats<8> norm_and_gate(const Params& p, Floats<8> values,
                                                   const Floats<8>& weights, const Floats<8>& gates) {
  const float squares = warp_sum<kNormLanes>(dot(values, values));
  values = values * weights * output_scale(squares, kHeadSize, kHeadSize, p.epsilon);
#pragma unroll
  for (int i = 0; i < 8; ++i) values[i] *= silu(gates[i]);
  return values;
}

}  // namespace nk::delta_rule
