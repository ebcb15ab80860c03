// Merges the partial results of attention whose keys were split (split-KV, as in flash-decoding).
#pragma once

#include <cfloat>

#include "numeric.cuh"
#include "warp.cuh"

namespace nk {

/// Four output columns of one query, over some of its keys. Each key has the weight exp2(score - reference):
/// `sum` is the total of the weights, and `values` the weighted total of V.
struct SoftmaxPart {
  float reference, sum;
  Floats<4> values;
};

/// Merges this lane's parts with those of its `lanes - 1` neighbours, and gives the result to all of them.
/// `lanes` is a power of two. A part whose reference is minus infinity adds nothing. The order of the sums is
/// fixed, so equal inputs give equal bits.
template <int Count>
__device__ __forceinline__ SoftmaxPart merge_parts(const SoftmaxPart (&parts)[Count], int lanes = 1) {
  SoftmaxPart all{-FLT_MAX};
#pragma unroll
  for (const SoftmaxPart& part : parts) all.reference = fmaxf(all.reference, part.reference);
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    if (step < lanes) all.reference = fmaxf(all.reference, __shfl_xor_sync(kAllLanes, all.reference, step));
  }
#pragma unroll
  for (const SoftmaxPart& part : parts) {
    const float weight = fast_exp2(part.reference - all.reference);
#pragma unroll
    for (int i = 0; i < 4; ++i) all.values[i] += weight * part.values[i];
    all.sum += weight * part.sum;
  }
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) {
    if (step >= lanes) break;
#pragma unroll
    for (float& value : all.values.values) value += __shfl_xor_sync(kAllLanes, value, step);
    all.sum += __shfl_xor_sync(kAllLanes, all.sum, step);
  }
  return all;
}

}  // namespace nk
