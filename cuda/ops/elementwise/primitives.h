// The primitives of an elementwise program for one element on the CPU, written without branches or calls so
// that loops over them vectorise. lib/ops/elementwise/program/program.ts says what each means.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cpu/numeric.h"
#include "kernel_constants.h"

namespace nk::elementwise {

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    constexpr To kLeast = std::numeric_limits<To>::min(), kMost = std::numeric_limits<To>::max();
    if (!(value > static_cast<From>(kLeast))) return kLeast;
    if (value >= static_cast<From>(kMost)) return kMost;
  }
  return static_cast<To>(value);
}

template <class Unsigned>
Unsigned integer_power(Unsigned base, Unsigned exponent) {
  Unsigned result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}

#define NK_PRIMITIVE(name, ...) \
  case opcodes::name:           \
    return use([]([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) { return __VA_ARGS__; })

template <class T, class Use>
void with_float_primitive(int op, Use use) {
  switch (op) {
    NK_PRIMITIVE(kDiv, a / b);
    NK_PRIMITIVE(kRem, std::fmod(a, b));
    NK_PRIMITIVE(kAbs, std::abs(a));
    NK_PRIMITIVE(kFma, std::fma(a, b, c));
    NK_PRIMITIVE(kSqrt, std::sqrt(a));
    NK_PRIMITIVE(kFloor, std::floor(a));
    NK_PRIMITIVE(kCeil, std::ceil(a));
    NK_PRIMITIVE(kTrunc, std::trunc(a));
    NK_PRIMITIVE(kRound, std::nearbyint(a));
  }
  if constexpr (std::is_same_v<T, float>) {
    switch (op) {
      NK_PRIMITIVE(kQuickExp2, cpu::power_of_two(a));
      NK_PRIMITIVE(kQuickReciprocal, 1 / a);
      NK_PRIMITIVE(kRoundToFloat16, cpu::widen_half(cpu::narrow_to_half(a)));
      NK_PRIMITIVE(kRoundToBfloat16, cpu::widen_bfloat16(cpu::narrow_to_bfloat16(a)));
    }
  }
}

template <class T, class Use>
void with_integer_primitive(int op, Use use) {
  using Unsigned = std::make_unsigned_t<T>;
  switch (op) {
    NK_PRIMITIVE(kDiv, b == 0 || (std::is_signed_v<T> && b == T(-1)) ? a : a / b);
    NK_PRIMITIVE(kAbs, a > 0 || std::is_unsigned_v<T> ? a : -a);
    NK_PRIMITIVE(kAnd, a & b);
    NK_PRIMITIVE(kOr, a | b);
    NK_PRIMITIVE(kXor, a ^ b);
    NK_PRIMITIVE(kShl, a << b);
    NK_PRIMITIVE(kShr, a >> b);
    NK_PRIMITIVE(kPower, integer_power<Unsigned>(a, b));
  }
}

/// Calls `use` with the function of three operands that computes `op`. Signed overflow must wrap (-fwrapv).
template <class T, class Use>
void with_primitive(int op, Use use) {
  switch (op) {
    NK_PRIMITIVE(kAdd, a + b);
    NK_PRIMITIVE(kSub, a - b);
    NK_PRIMITIVE(kMul, a * b);
    NK_PRIMITIVE(kNeg, -a);
    NK_PRIMITIVE(kEq, int32_t{a == b});
    NK_PRIMITIVE(kNe, int32_t{a != b});
    NK_PRIMITIVE(kLt, int32_t{a < b});
    NK_PRIMITIVE(kLe, int32_t{a <= b});
    NK_PRIMITIVE(kBitcast, a);
  }
  if constexpr (std::is_floating_point_v<T>) {
    with_float_primitive<T>(op, use);
  } else {
    with_integer_primitive<T>(op, use);
  }
}

#undef NK_PRIMITIVE

}  // namespace nk::elementwise
