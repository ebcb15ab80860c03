// Moves a block of a strided tensor's elements to and from one of the interpreter's registers.
#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <cstdint>

#include "cpu/numeric.h"

namespace nk::elementwise {

/// A 16-bit float in memory, which `static_cast` converts to and from a float.
template <uint16_t (*Narrow)(float), float (*Widen)(uint32_t)>
struct ShortFloat {
  ShortFloat() = default;
  explicit ShortFloat(float value) : bits(Narrow(value)) {}
  explicit operator float() const { return Widen(bits); }

  uint16_t bits;
};

using Float16 = ShortFloat<cpu::narrow_to_half, cpu::widen_half>;
using Bfloat16 = ShortFloat<cpu::narrow_to_bfloat16, cpu::widen_bfloat16>;

/// Calls `use(Stored{}, Lane{})` with the types of a dtype in memory and in a register.
template <class Use>
void with_storage(DLDataType dtype, Use use) {
  const bool is_signed = dtype.code == kDLInt;
  if (dtype.bits == 64) return use(uint64_t{}, uint64_t{});
  if (dtype.bits == 32)
    return dtype.code == kDLUInt ? use(uint32_t{}, int64_t{}) : use(uint32_t{}, uint32_t{});
  if (dtype.bits == 8) return is_signed ? use(int8_t{}, int32_t{}) : use(uint8_t{}, int32_t{});
  if (dtype.code == kDLFloat) return use(Float16{}, float{});
  if (dtype.code == kDLBfloat) return use(Bfloat16{}, float{});
  is_signed ? use(int16_t{}, int32_t{}) : use(uint16_t{}, int32_t{});
}

/// Splits `length` elements, from number `first` on, into runs along the innermost dimension. Calls
/// `use(offset, done, count)` for each, where `offset` is in the tensor and `done` counts the earlier
/// elements.
template <class Use>
void for_each_run(const DLTensor& tensor, int64_t first, int length, Use use) {
  const int outermost = tensor.ndim - 1;
  int64_t position[8], offset = 0;
  for (int dim = 0; dim <= outermost; ++dim) {
    const int64_t outer = dim < outermost ? first / tensor.shape[dim] : 0;
    position[dim] = first - outer * tensor.shape[dim];
    offset += position[dim] * tensor.strides[dim];
    first = outer;
  }
  for (int done = 0; done < length;) {
    const int count = std::min<int64_t>(length - done, tensor.shape[0] - position[0]);
    use(offset, done, count);
    done += count;
    position[0] += count;
    offset += count * tensor.strides[0];
    for (int dim = 0; dim < outermost && position[dim] == tensor.shape[dim]; ++dim) {
      position[dim] = 0;
      ++position[dim + 1];
      offset += tensor.strides[dim + 1] - tensor.shape[dim] * tensor.strides[dim];
    }
  }
}

/// Out of line, so that it is not compiled for each instruction set: vectors do not help here.
template <class To, class From>
[[gnu::noinline]] void copy_strided(To* to, int64_t to_stride, const From* from, int64_t from_stride,
                                    int count) {
  for (int i = 0; i < count; ++i) to[i * to_stride] = static_cast<To>(from[i * from_stride]);
}

template <class To, class From>
void copy_run(To* __restrict to, int64_t to_stride, const From* __restrict from, int64_t from_stride,
              int count) {
  if (to_stride == 1 && from_stride == 1) {
    for (int i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, static_cast<To>(*from));
  } else {
    copy_strided(to, to_stride, from, from_stride, count);
  }
}

inline void load(void* lanes, const DLTensor& tensor, int64_t first, int length) {
  with_storage(tensor.dtype, [&]<class Stored, class Lane>(Stored, Lane) {
    for_each_run(tensor, first, length, [&](int64_t offset, int done, int count) {
      copy_run(static_cast<Lane*>(lanes) + done, 1, static_cast<const Stored*>(tensor.data) + offset,
               tensor.strides[0], count);
    });
  });
}

inline void store(const DLTensor& tensor, int64_t first, int length, const void* lanes) {
  with_storage(tensor.dtype, [&]<class Stored, class Lane>(Stored, Lane) {
    for_each_run(tensor, first, length, [&](int64_t offset, int done, int count) {
      copy_run(static_cast<Stored*>(tensor.data) + offset, tensor.strides[0],
               static_cast<const Lane*>(lanes) + done, 1, count);
    });
  });
}

}  // namespace nk::elementwise
