// Moves runs of a line's elements between memory and registers: as one vector where they are contiguous and
// aligned, and otherwise one by one.
#pragma once

#include "numbers.h"
#include "primitives/numeric.cuh"

namespace nk::lines {

/// The elements in a vector.
template <int Kind>
inline constexpr int kWidth = kVectorBytes / sizeof(Stored<Kind>);

/// Elements as they lie in memory. Keeping them as words makes a copy of them a single vector instruction.
template <int Kind, int Count = kWidth<Kind>>
using Packed = Run<uint32_t, Count * sizeof(Stored<Kind>) / 4>;

template <int Kind, int Count = kWidth<Kind>>
using Values = Run<Computed<Kind>, Count>;

template <int Kind, int Count = kWidth<Kind>>
__device__ __forceinline__ Values<Kind, Count> unpack(const Packed<Kind, Count> packed) {
  Values<Kind, Count> values;
  if constexpr (sizeof(Stored<Kind>) == 2) {
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      const float2 pair = unpack_pair<Stored<Kind>>(packed[i]);
      values[2 * i] = pair.x;
      values[2 * i + 1] = pair.y;
    }
  } else {
    memcpy(&values, &packed, sizeof values);
  }
  return values;
}

template <int Kind, int Count = kWidth<Kind>>
__device__ __forceinline__ Packed<Kind, Count> pack(const Values<Kind, Count>& values) {
  Packed<Kind, Count> packed;
  if constexpr (sizeof(Stored<Kind>) == 2) {
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) packed[i] = pack_pair<Stored<Kind>>(values[2 * i], values[2 * i + 1]);
  } else {
    memcpy(&packed, &values, sizeof packed);
  }
  return packed;
}

/// Calls `use.operator()<Kind>()` for a tensor that is computed in the same type as those of kind `Like`.
template <int Like, typename Use>
__device__ __forceinline__ auto with_kind(DLDataType dtype, Use use) {
  if constexpr (Like > kFloat32) {
    return use.template operator()<Like>();
  } else {
    if (dtype.bits == 32) return use.template operator()<kFloat32>();
    if (dtype.code == kDLBfloat) return use.template operator()<kBFloat16>();
    return use.template operator()<kFloat16>();
  }
}

/// Part of a line. Only the positions from `begin` up to `end` exist, and a run starts at a multiple of
/// `Count`.
template <int Kind, int Count = kWidth<Kind>>
struct Strip {
  using Element = Stored<Kind>;
  using Words = Packed<Kind, Count>;

  /// Position 0 is element `offset` of `data`.
  __device__ __forceinline__ Strip(const void* data, int64_t offset, int64_t step, int begin, int end)
      : origin(static_cast<Element*>(const_cast<void*>(data)) + offset), step(step), begin(begin), end(end) {
    has_vectors = step == 1 && reinterpret_cast<uintptr_t>(origin) % alignof(Words) == 0;
  }

  __device__ __forceinline__ bool has(int at) const { return at >= begin && at < end; }
  __device__ __forceinline__ bool has_run(int at) const { return at >= begin && at + Count <= end; }
  __device__ __forceinline__ bool is_vector(int at) const { return has_vectors && has_run(at); }

  /// Positions that do not exist read as `padding`.
  __device__ __forceinline__ Words load(int at, Computed<Kind> padding = 0) const {
    if (is_vector(at)) return *reinterpret_cast<const Words*>(origin + at);
    Values<Kind, Count> values;
    const Element* next = origin + at * step;
#pragma unroll
    for (int i = 0; i < Count; ++i, next += step)
      values[i] = has(at + i) ? static_cast<Computed<Kind>>(*next) : padding;
    return pack<Kind, Count>(values);
  }

  __device__ __forceinline__ Values<Kind, Count> read(int at) const { return unpack<Kind, Count>(load(at)); }

  __device__ __forceinline__ void write(int at, const Values<Kind, Count>& values) const {
    if (is_vector(at)) {
      *reinterpret_cast<Words*>(origin + at) = pack<Kind, Count>(values);
      return;
    }
    Element* next = origin + at * step;
#pragma unroll
    for (int i = 0; i < Count; ++i, next += step) {
      if (has(at + i)) *next = static_cast<Element>(values[i]);
    }
  }

  Element* origin;
  int64_t step;
  int begin, end;
  bool has_vectors;
};

}  // namespace nk::lines
