// Python's arithmetic, for the formulas that `node-kernels export` takes from a wrapper.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <type_traits>

namespace nk::exported {

// Wide enough for products of 64-bit arguments, so that a guard sees the true value.
using Int = __int128;

// Becomes a tvm-ffi error of this kind. With no kind, a function that was called has raised one already.
struct Error {
  const char* kind;
  std::string message;
};

template <class T>
T narrow(Int value) {
  if (Int{T(value)} != value) throw Error{"ValueError", "An integer is too large for the kernel."};
  return T(value);
}

template <class T>
T nonZero(T divisor) {
  if (divisor == 0) throw Error{"ValueError", "These arguments lead to a division by zero."};
  return divisor;
}

inline Int floorDiv(Int a, Int b) { return a / nonZero(b) - (a % b != 0 && (a < 0) != (b < 0)); }
inline Int mod(Int a, Int b) { return a - floorDiv(a, b) * b; }
inline double divide(double a, double b) { return a / nonZero(b); }

inline Int truncate(double x) {
  if (!(std::fabs(x) < 0x1p63)) throw Error{"ValueError", "A number is too large to be an integer."};
  return Int(x);
}
inline Int roundUp(double x) { return truncate(std::ceil(x)); }
inline Int roundDown(double x) { return truncate(std::floor(x)); }

template <class A, class B>
auto power(A base, B exponent) {
  if constexpr (std::is_same_v<A, Int> && std::is_same_v<B, Int>) {
    Int result = 1;
    for (Int i = narrow<uint8_t>(exponent); i > 0; --i) result = narrow<int64_t>(result * base);
    return result;
  } else {
    return std::pow(double(base), double(exponent));
  }
}

auto absolute(auto x) { return x < 0 ? -x : x; }
auto min(auto x) { return x; }
auto max(auto x) { return x; }
auto min(auto a, auto b, auto... rest) { return min(b < a ? b : a, rest...); }
auto max(auto a, auto b, auto... rest) { return max(b > a ? b : a, rest...); }

}  // namespace nk::exported
