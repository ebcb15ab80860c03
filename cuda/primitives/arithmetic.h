// Integer arithmetic and constants that host planning and device code both use.
#pragma once

#include <cstdint>

/// Marks a function that compiles for both the host and the device.
#ifdef __CUDACC__
#define NK_ANYWHERE __host__ __device__ __forceinline__
#else
#define NK_ANYWHERE inline
#endif

namespace nk {

inline constexpr float kLog2E = 1.4426950408889634f;
inline constexpr float kLn2 = 0.6931471805599453f;

template <typename Int>
NK_ANYWHERE constexpr Int ceil_div(Int value, Int divisor) {
  return (value + divisor - 1) / divisor;
}

/// Divides numbers in [0, 2^31) by a positive constant with a multiply and a shift. The host computes the
/// multiplier, and the device divides.
struct Divisor {
  int value = 1;
  uint32_t multiplier = 1;
  uint32_t shift = 0;

  Divisor() = default;
  explicit Divisor(int divisor) : value(divisor) {
    while ((int64_t{1} << shift) < divisor) ++shift;
    multiplier = static_cast<uint32_t>((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1);
  }

#ifdef __CUDACC__
  __device__ __forceinline__ int quotient(int n) const { return (__umulhi(n, multiplier) + n) >> shift; }
  __device__ __forceinline__ int remainder(int n) const { return n - quotient(n) * value; }
#endif
};

/// The finaliser of the SplitMix64 generator, which turns a counter into random bits.
NK_ANYWHERE uint64_t split_mix(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

/// The increment of SplitMix64's counter.
inline constexpr uint64_t kSplitMixStep = 0x9e3779b97f4a7c15;

/// `Count` neighbouring values, aligned so that they load and store as vectors of up to 16 bytes.
template <typename Value, int Count>
struct alignas(sizeof(Value) * Count < 16 ? sizeof(Value) * Count : 16) Run {
  Value values[Count];

  NK_ANYWHERE Value& operator[](int i) { return values[i]; }
  NK_ANYWHERE const Value& operator[](int i) const { return values[i]; }
};

template <int Count>
using Floats = Run<float, Count>;

}  // namespace nk
