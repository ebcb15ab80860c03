// Conversions and functions on the CPU that have no branches or library calls, so that loops over them
// vectorise.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "primitives/arithmetic.h"

namespace nk::cpu {

/// `condition ? a : b`. The compiler would make a branch of that, since float arithmetic may trap.
inline float choose(bool condition, float a, float b) {
  const uint32_t mask = -uint32_t{condition};
  return std::bit_cast<float>((std::bit_cast<uint32_t>(a) & mask) | (std::bit_cast<uint32_t>(b) & ~mask));
}

inline float widen_bfloat16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline float widen_half(uint32_t bits) {
  const uint32_t shifted = (bits & 0x7fff) << 13, exponent = bits & 0x7c00;
  const float normal = std::bit_cast<float>(shifted + (exponent == 0x7c00 ? 224u << 23 : 112u << 23));
  const float subnormal = std::bit_cast<float>(shifted + (113 << 23)) - 0x1p-14f;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(choose(exponent == 0, subnormal, normal)) |
                              (bits & 0x8000) << 16);
}

// Both round to nearest even, with no branches, so that loops over them vectorise.
inline uint16_t narrow_to_bfloat16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline uint16_t narrow_to_half(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
  // The last place of 0.5f is that of a subnormal half, so adding it does the rounding.
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::abs(value) + 0.5f) - (126 << 23);
  const uint32_t normal = std::min((magnitude - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13, 0x7c00u);
  const uint32_t is_subnormal = -uint32_t{magnitude < 113 << 23},
                 quiet_bit = uint32_t{magnitude > 0x7f800000} << 9;
  return (bits >> 16 & 0x8000) | (subnormal & is_subnormal) | (normal & ~is_subnormal) | quiet_bit;
}

/// 2^x, within 2 ulp. As on the GPU, results that would be subnormal become zero.
inline float power_of_two(float x) {
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits. A Taylor series covers the fraction.
  constexpr float kRounder = 0x1.8p23f;
  x = choose(x < -127.f, -127.f, x);
  x = choose(x > 128.f, 128.f, x);
  const float rounded = x + kRounder, y = (x - (rounded - kRounder)) * kLn2;
  const float fraction =
      1 + y * (1 + y * (1 / 2.f + y * (1 / 6.f + y * (1 / 24.f + y * (1 / 120.f + y * (1 / 720.f))))));
  return fraction * std::bit_cast<float>((std::bit_cast<uint32_t>(rounded) + 127) << 23);
}

}  // namespace nk::cpu
