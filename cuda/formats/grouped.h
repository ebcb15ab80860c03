// The formats that hold quantised safetensors checkpoints. A row has all of its codes, then a float32 scale
// for each group of columns, and then, if the codes are integers, a uint8 zero point for each group.
#pragma once

#include "lanes.h"

namespace nk::formats {

/// Finds a row's scales and zero points. A block is 32 codes, and a group is a whole number of blocks.
template <int Bits>
class Groups {
 public:
  static constexpr int kWeights = 32, kBytes = 4 * Bits;

  NK_ANYWHERE Groups(int columns, int group_size)
      : scales_(columns / kWeights * kBytes),
        zeros_(scales_ + 4 * ((columns - 1) / group_size + 1)),
        reciprocal_(ceil_div<uint64_t>(uint64_t{1} << 40, group_size / kWeights)) {}

 protected:
  NK_ANYWHERE float scale(const uint8_t* row, int block) const {
    return read<float>(row + scales_ + 4 * group_of(block));
  }
  NK_ANYWHERE int zero(const uint8_t* row, int block) const { return row[zeros_ + group_of(block)]; }

 private:
  /// Divides by the blocks in a group. It is exact for the 2^20 blocks that a row may have.
  NK_ANYWHERE int group_of(int block) const { return int(block * reciprocal_ >> 40); }

  int scales_, zeros_;
  uint64_t reciprocal_;
};

/// E4M3 codes, times the scale.
struct Float8 : Groups<8> {
  NK_ANYWHERE Float8(int columns, int group_size) : Groups(columns, group_size) {}

  template <typename L>
  NK_ANYWHERE auto values(const uint8_t* row, int block, int i) const {
    // A code's sign, exponent and mantissa, in their places in a float16, give its value over 256. The
    // largest magnitude is NaN: adding 1 to it carries into the bit that fills the float16's exponent.
    const auto codes = L::bytes(row + block * kBytes + i);
    const auto magnitude = codes & 127;
    return L::from_half_bits((codes & 128) << 8 | (magnitude | ((magnitude + 1) & 128)) << 7) * 256.f *
           scale(row, block);
  }
};

/// Unsigned codes, less the zero point, times the scale. Of two 4-bit codes, the first is the low nibble.
template <int Bits>
struct Integers : Groups<Bits> {
  NK_ANYWHERE Integers(int columns, int group_size) : Groups<Bits>(columns, group_size) {}

  template <typename L>
  NK_ANYWHERE auto values(const uint8_t* row, int block, int i) const {
    const uint8_t* codes = row + block * this->kBytes;
    const auto formula = [&](auto code) {
      return (code - L::small_integer(this->zero(row, block))) * this->scale(row, block);
    };
    if constexpr (Bits == 4) return L::decode(L::nibbles(codes, i), formula);
    return formula(L::to_floats(L::bytes(codes + i)));
  }
};

}  // namespace nk::formats
