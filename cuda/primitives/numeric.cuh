// Conversions between float and the 16-bit types, and the hardware's approximate functions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "arithmetic.h"

namespace nk {

using Half = __half;
using BFloat16 = __nv_bfloat16;

template <typename T>
inline constexpr bool kIsBFloat16 = std::is_same_v<T, BFloat16>;

/// Rounds two floats to T and packs them as they lie in memory: `first` in the low half.
template <typename T>
__device__ __forceinline__ uint32_t pack_pair(float first, float second) {
  if constexpr (kIsBFloat16<T>) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __half2 pair = __floats2half2_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <typename T>
__device__ __forceinline__ float2 unpack_pair(uint32_t pair) {
  if constexpr (kIsBFloat16<T>) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
  } else {
    return __half22float2(reinterpret_cast<const __half2&>(pair));
  }
}

/// Converts the int8 values in bytes 0 and 2 of a word to a pair of T.
template <typename T>
__device__ __forceinline__ uint32_t widen_low_bytes(uint32_t word) {
  using Pair = std::conditional_t<kIsBFloat16<T>, __nv_bfloat162, __half2>;
  // The base is 128 in bfloat16 or 1,024 in float16, where the last mantissa bit is worth 1. So OR-ing in a
  // byte's low seven bits adds their value, and OR-ing in its sign bit adds 128. The difference of the two is
  // the signed value.
  constexpr uint32_t kBase = kIsBFloat16<T> ? 0x43004300 : 0x64006400;
  const uint32_t rest = (word & 0x007f007f) | kBase, sign = (word & 0x00800080) | kBase;
  const Pair pair = __hsub2(reinterpret_cast<const Pair&>(rest), reinterpret_cast<const Pair&>(sign));
  return reinterpret_cast<const uint32_t&>(pair);
}

/// One instruction, within 2 ulp; subnormal results become zero.
__device__ __forceinline__ float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// One instruction, with a relative error of 2^-11.
__device__ __forceinline__ float fast_tanh(float x) {
  float y;
  asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// The largest of an integer and two floats' bits, which is one instruction on sm_90. Casts in C++ would make
/// the compiler keep the floats twice.
__device__ __forceinline__ int max_of_bits(int bits, float first, float second) {
  asm("{\n.reg .s32 a, b;\nmov.b32 a, %1;\nmov.b32 b, %2;\nmax.s32 a, a, b;\nmax.s32 %0, %0, a;\n}"
      : "+r"(bits)
      : "f"(first), "f"(second));
  return bits;
}

}  // namespace nk
