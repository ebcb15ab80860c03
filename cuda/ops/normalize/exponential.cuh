#pragma once

#include "lines/numbers.h"
#include "primitives/numeric.cuh"

namespace nk::normalize {

/// The hardware's approximation is close enough for a result of 16 bits.
template <int Kind>
__device__ __forceinline__ lines::Computed<Kind> exponential(lines::Computed<Kind> x) {
  if constexpr (Kind < lines::kFloat32) return fast_exp2(x * kLog2E);
  return std::exp(x);
}

}  // namespace nk::normalize
