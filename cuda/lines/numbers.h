// The types that ops on lines are compiled for, and those that they compute in.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <dlpack/dlpack.h>

#include <cstdint>
#include <tuple>
#include <type_traits>

#include "primitives/arithmetic.h"

namespace nk::lines {

/// The first size of a kernel's variant. All integers and bool share one kind, which computes in int64.
enum Kind { kFloat16 = 1, kBFloat16 = 2, kFloat32 = 3, kFloat64 = 4, kInteger = 5 };

NK_ANYWHERE Kind kind_of(DLDataType dtype) {
  if (dtype.code == kDLBfloat) return kBFloat16;
  if (dtype.code != kDLFloat) return kInteger;
  return dtype.bits == 16 ? kFloat16 : dtype.bits == 32 ? kFloat32 : kFloat64;
}

template <int Kind>
using Stored = std::tuple_element_t<Kind - 1, std::tuple<__half, __nv_bfloat16, float, double, int64_t>>;

template <int Kind>
using Computed = std::conditional_t<Kind <= kFloat32, float, Stored<Kind>>;

/// The bytes of a vector load or store on the GPU.
inline constexpr int kVectorBytes = 16;

/// The unsigned value of element `index`, whose size is only known at run time.
NK_ANYWHERE uint64_t load_bits(const void* data, int64_t index, int bytes) {
  if (bytes == 2) return static_cast<const uint16_t*>(data)[index];
  if (bytes == 4) return static_cast<const uint32_t*>(data)[index];
  if (bytes == 8) return static_cast<const uint64_t*>(data)[index];
  return static_cast<const uint8_t*>(data)[index];
}

NK_ANYWHERE void store_bits(void* data, int64_t index, int bytes, uint64_t bits) {
  if (bytes == 2) static_cast<uint16_t*>(data)[index] = bits;
  if (bytes == 4) static_cast<uint32_t*>(data)[index] = bits;
  if (bytes == 8) static_cast<uint64_t*>(data)[index] = bits;
  if (bytes == 1) static_cast<uint8_t*>(data)[index] = bits;
}

/// Widens the bits of an integer or a bool. A uint64 wraps around.
NK_ANYWHERE int64_t integer_of(uint64_t bits, DLDataType dtype) {
  const int spare = dtype.code == kDLInt ? 64 - dtype.bits : 0;
  const int64_t value = static_cast<int64_t>(bits << spare) >> spare;
  return dtype.code == kDLBool ? value != 0 : value;
}

NK_ANYWHERE int64_t load_integer(const void* data, int64_t index, DLDataType dtype) {
  return integer_of(load_bits(data, index, dtype.bits / 8), dtype);
}

/// Integers wrap around on overflow.
template <typename Number>
NK_ANYWHERE Number plus(Number a, Number b) {
  if constexpr (std::is_integral_v<Number>) return static_cast<uint64_t>(a) + static_cast<uint64_t>(b);
  return a + b;
}

}  // namespace nk::lines
