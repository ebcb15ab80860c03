// DeltaNet's scalar formulas, for the GPU and for vectorised loops on the CPU.
#pragma once

#include <cmath>

#ifdef __CUDACC__
#include "primitives/numeric.cuh"
#else
#include "cpu/numeric.h"
#endif

namespace nk::delta_rule {

#ifdef __CUDACC__
#define NK_FORMULA __device__ __forceinline__
NK_FORMULA float fast_exp(float x) { return fast_exp2(x * kLog2E); }
NK_FORMULA float sigmoid(float x) { return __fdividef(1, 1 + fast_exp(-x)); }
NK_FORMULA float inverse_root(float x) { return rsqrtf(x); }
#else
#define NK_FORMULA inline
NK_FORMULA float fast_exp(float x) { return cpu::power_of_two(x * kLog2E); }
NK_FORMULA float sigmoid(float x) { return 1 / (1 + fast_exp(-x)); }
NK_FORMULA float inverse_root(float x) { return 1 / std::sqrt(x); }
#endif

NK_FORMULA float silu(float x) { return x * sigmoid(x); }

/// The factor that scales a query or a key to unit length.
NK_FORMULA float inverse_length(float sum_of_squares) { return inverse_root(sum_of_squares + 1e-6f); }

/// The logarithm of the decay by which a token multiplies the state: -rate * softplus(step + bias).
NK_FORMULA float log_decay(float step, float rate, float bias) {
  const float x = step + bias;
  return -rate * (fmaxf(x, 0.f) + log1pf(fast_exp(-fabsf(x))));
}

/// The factor of the output's RMSNorm. Queries are not divided by sqrt(key_size), since that could underflow
/// in float16, so the epsilon is scaled to make up for it.
NK_FORMULA float output_scale(float sum_of_squares, int value_size, int key_size, float epsilon) {
  return inverse_root(sum_of_squares / value_size + epsilon * key_size);
}

/// What one token does to a row of the state, which is one value column, given the row's dot products with
/// the token's key and query. Those two may have any length.
struct TokenUpdate {
  float beta, decay, key_scale, query_scale, query_dot_key;

  /// The row becomes decay * row + change * key.
  NK_FORMULA float change(float value, float row_dot_key) const {
    return beta * (value - decay * key_scale * row_dot_key) * key_scale;
  }
  NK_FORMULA float output(float change, float row_dot_query) const {
    return query_scale * (decay * row_dot_query + change * query_dot_key);
  }
};

}  // namespace nk::delta_rule
