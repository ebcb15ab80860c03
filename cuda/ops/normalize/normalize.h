// Ops that rescale each line of a tensor by the line's own statistics, and rotary position embedding. They
// take floats of 16 bits or more, with any strides. `out` is like `x`, and may be `x`. A null `gpu` means the
// CPU.
#pragma once

#include <dlpack/dlpack.h>

#include "launch/gpu.h"

namespace nk::normalize {

/// lib/ops/normalize/normalize.ts has the same list.
enum Method { kSoftmax, kLogSoftmax, kLayerNorm, kRmsNorm, kL1Norm, kL2Norm };

/// `weight` and `bias` may be null. They are contiguous vectors with the dtype of `x` and the length of
/// `dim`. For an RMS norm, `x`, `weight` and `out` may be any mix of floats of up to 32 bits.
void normalize(Gpu* gpu, Method method, const DLTensor& out, const DLTensor& x, int dim,
               const DLTensor* weight, const DLTensor* bias, double epsilon);

/// Rotates pairs of the last dimension's first elements, and copies the rest. `cos` and `sin` have an angle
/// for each pair, and otherwise broadcast to `x`. They have one shape and one dtype: that of `x`, or float32
/// for a narrower `x`. A pair is two neighbours if `interleaved`, or else one from each half.
void rope(Gpu* gpu, const DLTensor& out, const DLTensor& x, const DLTensor& cos, const DLTensor& sin,
          bool interleaved);

}  // namespace nk::normalize
