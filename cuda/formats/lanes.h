// The operations in which the formats are written. A format unpacks `kCount` neighbouring weights at once,
// one in each lane, and never names an instruction set. This file has the version with a single lane, which a
// GPU thread uses. vector_lanes.h has the same operations on CPU vectors.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>

#include "primitives/arithmetic.h"

namespace nk::formats {

/// Reads a little-endian value from an address of any alignment.
template <typename Value>
NK_ANYWHERE Value read(const uint8_t* address) {
  Value value;
  memcpy(&value, address, sizeof value);
  return value;
}

/// Sixteen int8 values, eight in each word from its lowest byte. Device code cannot read a host array.
struct Codebook {
  uint64_t low, high;

  NK_ANYWHERE constexpr int operator[](int code) const {
    return int8_t((code < 8 ? low : high) >> code % 8 * 8);
  }
};

struct OneLane {
  static constexpr int kCount = 1;
  using Ints = int32_t;
  using Floats = float;
  /// A bit for each lane.
  using Flags = int32_t;

  // Each lane reads the next element from `address` on.
  static NK_ANYWHERE Ints bytes(const uint8_t* address) { return *address; }
  static NK_ANYWHERE Ints signed_bytes(const uint8_t* address) { return int8_t(*address); }
  /// From nibble `first` on, where a byte's low nibble comes first. The bits above the nibble are arbitrary.
  static NK_ANYWHERE Ints nibbles(const uint8_t* address, int first) {
    return address[first / 2] >> first % 2 * 4;
  }

  /// The float16 at `address`, in every lane.
  static NK_ANYWHERE Floats repeat_half(const uint8_t* address) {
    return from_half_bits(read<uint16_t>(address));
  }

  /// `value` is from -128 to 255.
  static NK_ANYWHERE float small_integer(int value) { return float(value); }

  static NK_ANYWHERE Floats to_floats(Ints values) { return float(values); }
  static NK_ANYWHERE Floats from_half_bits(Ints bits) {
    return __half2float(__ushort_as_half(uint16_t(bits)));
  }

  /// For each lane, the next of the 32 bits at `address`, from bit `first` on.
  static NK_ANYWHERE Flags bits(const uint8_t* address, int first) {
    return address[first / 8] >> first % 8 & 1;
  }
  static NK_ANYWHERE Flags bit_of(Ints values, int bit) { return values >> bit & 1; }

  /// `formula` of the number in each code's lowest four bits, and then of that with a fifth bit. A CPU may
  /// compute it for all possible codes, and look the results up.
  template <typename Formula>
  static NK_ANYWHERE Floats decode(Ints codes, Formula formula) {
    return formula(to_floats(codes & 15));
  }
  template <typename Formula>
  static NK_ANYWHERE Floats decode(Ints codes, Flags fifth, Formula formula) {
    return formula(to_floats((codes & 15) | fifth << 4));
  }

  /// `scale` times the codebook's entry for each code's lowest four bits.
  template <uint64_t Low, uint64_t High>
  static NK_ANYWHERE Floats look_up(Ints codes, Floats scale) {
    return scale * float(Codebook{Low, High}[codes & 15]);
  }
};

}  // namespace nk::formats
