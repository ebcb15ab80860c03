// The block formats of GGUF files. A row is a run of blocks of 32 or 256 weights, and `values` gives the
// weights from index `i` of one block. Scales are float16. No product but the last is rounded, so the results
// are the same with and without fused multiply-adds.
#pragma once

#include "lanes.h"

namespace nk::formats {

/// Makes a format of a block's layout. See formats.h for what a format offers.
template <typename Block>
struct Blocks {
  static constexpr int kWeights = Block::kWeights, kBytes = Block::kBytes;

  template <typename L>
  NK_ANYWHERE auto values(const uint8_t* row, int block, int i) const {
    return Block::template values<L>(row + int64_t{block} * kBytes, i);
  }
};

/// `Bytes` bytes hold the first `Bytes` codes in their low nibbles, and the next in their high nibbles. The
/// bits above a code are arbitrary.
template <typename L, int Bytes>
NK_ANYWHERE auto split_nibbles(const uint8_t* codes, int i) {
  return L::bytes(codes + i / (2 * Bytes) * Bytes + i % Bytes) >> i / Bytes % 2 * 4;
}

/// A scale, and 32 int8 codes.
struct Q8_0 {
  static constexpr int kWeights = 32, kBytes = 34;

  template <typename L>
  static NK_ANYWHERE auto values(const uint8_t* block, int i) {
    return L::repeat_half(block) * L::to_floats(L::signed_bytes(block + 2 + i));
  }
};

/// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps a minimum, perhaps 32 fifth bits, and 32 nibbles. With no
/// minimum, the middle code stands for zero.
template <int Bits, bool HasMinimum>
struct SmallBlock {
  static constexpr int kWeights = 32, kHeader = HasMinimum ? 4 : 2, kBytes = kHeader + 4 * Bits;

  template <typename L>
  static NK_ANYWHERE auto values(const uint8_t* block, int i) {
    const auto codes = split_nibbles<L, 16>(block + kBytes - 16, i);
    const auto formula = [=](auto code) {
      if constexpr (HasMinimum) return L::repeat_half(block) * code + L::repeat_half(block + 2);
      return L::repeat_half(block) * (code - float(1 << (Bits - 1)));
    };
    if constexpr (Bits == 5) return L::decode(codes, L::bits(block + kHeader, i), formula);
    return L::decode(codes, formula);
  }
};

/// Q4_K and Q5_K: two scales, which multiply the 6-bit scales and the 6-bit minimums of 8 groups of 32; those
/// in 12 bytes; perhaps 32 bytes whose bit g is a fifth bit in group g; and 256 nibbles.
template <int Bits>
struct KBlock {
  static constexpr int kWeights = 256, kBytes = 16 + 32 * Bits;

  /// The first four groups have the low 6 bits of `bytes`. The others have the top 2 bits, above a nibble.
  static NK_ANYWHERE int six_bits(uint32_t bytes, uint32_t nibbles, int group) {
    const uint32_t four = group < 4 ? bytes & 0x3f3f3f3f : (nibbles & 0x0f0f0f0f) | (bytes >> 2 & 0x30303030);
    return four >> group % 4 * 8 & 255;
  }

  template <typename L>
  static NK_ANYWHERE auto values(const uint8_t* block, int i) {
    const int group = i / 32;
    const uint32_t nibbles = read<uint32_t>(block + 12);
    const auto scale =
        L::repeat_half(block) * L::small_integer(six_bits(read<uint32_t>(block + 4), nibbles, group));
    const auto minimum = L::repeat_half(block + 2) *
                         L::small_integer(six_bits(read<uint32_t>(block + 8), nibbles >> 4, group));
    const auto codes = split_nibbles<L, 32>(block + kBytes - 128, i);
    const auto formula = [&](auto code) { return scale * code - minimum; };
    if constexpr (Bits == 5)
      return L::decode(codes, L::bit_of(L::bytes(block + 16 + i % 32), group), formula);
    return L::decode(codes, formula);
  }
};

/// 256 low nibbles, 256 pairs of high bits, an int8 scale for each group of 16, and a scale for those.
struct Q6_K {
  static constexpr int kWeights = 256, kBytes = 210;

  template <typename L>
  static NK_ANYWHERE auto values(const uint8_t* block, int i) {
    const auto high = L::bytes(block + 128 + i / 128 * 32 + i % 32) << 4 >> i / 32 % 4 * 2;
    const auto codes = (split_nibbles<L, 64>(block, i) & 15) | (high & 48);
    return L::repeat_half(block + 208) * L::small_integer(int8_t(block[192 + i / 16])) *
           L::to_floats(codes - 32);
  }
};

/// The codes of IQ4_NL and IQ4_XS stand for -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69,
/// 89 and 113.
inline constexpr uint64_t kCodebookLow = 0xf6eaddcfbfad9881, kCodebookHigh = 0x7159453526190d01;

template <typename L>
NK_ANYWHERE auto nonlinear_values(const uint8_t* codes, int i, typename L::Floats scale) {
  return L::template look_up<kCodebookLow, kCodebookHigh>(split_nibbles<L, 16>(codes, i), scale);
}

/// A scale, and 32 nibbles.
struct IQ4_NL {
  static constexpr int kWeights = 32, kBytes = 18;

  template <typename L>
  static NK_ANYWHERE auto values(const uint8_t* block, int i) {
    return nonlinear_values<L>(block + 2, i, L::repeat_half(block));
  }
};

/// A scale; the high 2 bits and then the low nibbles of the scales of 8 groups of 32; and 256 nibbles.
struct IQ4_XS {
  static constexpr int kWeights = 256, kBytes = 136;

  static NK_ANYWHERE int group_scale(uint32_t high_bits, uint32_t nibbles, int group) {
    return int((high_bits >> 2 * group & 3) << 4 | (nibbles >> 4 * group & 15)) - 32;
  }

  template <typename L>
  static NK_ANYWHERE auto values(const uint8_t* block, int i) {
    const int scale = group_scale(read<uint16_t>(block + 2), read<uint32_t>(block + 4), i / 32);
    return nonlinear_values<L>(block + 8, i, L::repeat_half(block) * L::small_integer(scale));
  }
};

}  // namespace nk::formats
