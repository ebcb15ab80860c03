// Reads the tiles of tiles.h, in shared or global memory: as exact float32 values, or as MMA operands.
//
// Instructions count here. At 4 bits an H100's memory delivers one MMA's weights in 44 issue slots, and only
// every other slot can take a shift or a mask. So codes are never converted: an integer under 256, read as
// the bits of a 16-bit float, is that integer times the type's smallest subnormal.
#pragma once

#include "primitives/numeric.cuh"
#include "tiles.h"

namespace nk::formats {

/// Calls `use.operator()<Kind>()`.
template <typename Use>
__device__ __forceinline__ void with_codes(Codes codes, Use use) {
  if (codes == Codes::kInt4) return use.template operator()<Codes::kInt4>();
  if (codes == Codes::kInt6) return use.template operator()<Codes::kInt6>();
  if (codes == Codes::kInt5) return use.template operator()<Codes::kInt5>();
  if (codes == Codes::kInt8) return use.template operator()<Codes::kInt8>();
  if (codes == Codes::kCodebook) return use.template operator()<Codes::kCodebook>();
  use.template operator()<Codes::kFloat8>();
}

template <typename Value>
__device__ __forceinline__ Value aligned_at(const uint8_t* address) {
  return *reinterpret_cast<const Value*>(address);
}

/// As `__byte_perm`, but a nibble of the selector with its top bit set gives the byte's sign, in all eight
/// bits.
__device__ __forceinline__ uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

/// The code in the middle of an integer kind's range. A codebook's entries are stored plus 128.
template <Codes Kind>
inline constexpr int kMiddleCode = Kind == Codes::kCodebook ? 128 : 1 << (code_bits(Kind) - 1);

/// One lane's codes of one chunk.
template <Codes Kind>
class LaneCodes {
 public:
  LaneCodes() = default;
  __device__ __forceinline__ LaneCodes(const uint8_t* chunk, int lane)
      : low_(aligned_at<Low>(chunk + lane * sizeof(Low))) {
    const uint8_t* high = chunk + chunk_bytes(Codes::kInt4);
    if constexpr (Kind == Codes::kInt6) high_ = aligned_at<uint32_t>(high + lane * 4);
    if constexpr (Kind == Codes::kInt5) {
      const uint32_t bits = aligned_at<uint16_t>(high + lane * 2);
      high_ = __byte_perm(bits * 16, bits, 0x5410);
    }
  }

  /// A step's integers come shifted left by this much, which saves shifting them back.
  __device__ __forceinline__ static constexpr int shift(int step) {
    return Kind == Codes::kInt4 ? step % 2 * 4 : 0;
  }

  /// The integers of columns 2t + 8 * `half` and the next in a step, in the two halves of a word.
  __device__ __forceinline__ uint32_t integers(int step, int half) const {
    if constexpr (Kind == Codes::kInt4) return low_[step / 2] >> 8 * half & 0x000f000f << shift(step);
    constexpr uint32_t kMask = (2 * kMiddleCode<Kind> - 1) * 0x00010001;
    return kMask == 0x00ff00ff && half ? __byte_perm(bytes(step), 0, 0x4341)
                                       : bytes(step) >> 8 * half & kMask;
  }

  /// For `kInt4`: the sum of `integers` over steps `2 * pair` and the next, which takes one instruction.
  __device__ __forceinline__ uint32_t nibble_pairs(int pair, int half) const {
    return half ? __byte_perm(low_[pair], 0, 0x4341) : low_[pair] & 0x00ff00ff;
  }

  /// The codes of `integers` as a pair of T, whose values are too small by `2 ^ exponent<T>(step)`. FP8's NaN
  /// is read as 480.
  template <typename T>
  __device__ __forceinline__ uint32_t pair(int step, int half) const {
    if constexpr (Kind != Codes::kFloat8) return integers(step, half);
    const uint32_t codes = bytes(step) << (half ? 0 : 8);
    return codes & 0x80008000 | (codes & 0x7f007f00) >> (kIsBFloat16<T> ? 4 : 1);
  }

  template <typename T>
  __device__ __forceinline__ static constexpr int exponent(int step) {
    if (Kind == Codes::kFloat8) return kIsBFloat16<T> ? 120 : 8;
    return (kIsBFloat16<T> ? 133 : 24) - shift(step);
  }

 private:
  using Low = Run<uint32_t, code_bits(Kind) == 8 ? 4 : 2>;

  /// A step's four codes, in the low bits of four bytes.
  __device__ __forceinline__ uint32_t bytes(int step) const {
    if constexpr (code_bits(Kind) == 8) {
      return low_[step];
    } else if constexpr (Kind == Codes::kCodebook) {
      // A byte permutation looks up four indices in a table of eight. The codebook's magnitudes are under
      // 128, so an index with its fourth bit set gives zero. One lookup thus finds the negative entries, and
      // one the others.
      constexpr uint64_t kNegated = ~kCodebookLow + 0x0101010101010101;
      const uint32_t indices = low_[step / 2] >> step % 2 * 16;
      return 0x80808080 + permute_bytes(uint32_t(kCodebookHigh), kCodebookHigh >> 32, indices ^ 0x8888) -
             permute_bytes(uint32_t(kNegated), kNegated >> 32, indices);
    } else {
      const uint32_t high = Kind == Codes::kInt5 ? high_ >> step
                            : step < 3           ? high_ << (4 - 2 * step)
                                                 : high_ >> 2;
      uint32_t both;
      asm("lop3.b32 %0, %1, %2, 0x0f0f0f0f, 0xe4;"
          : "=r"(both)
          : "r"(low_[step / 2] >> step % 2 * 4), "r"(high));
      return both;
    }
  }

  Low low_;
  uint32_t high_;
};

/// A weight of step i of a group is `(code - zero) * scales[i] + minimum`. Adding -0 changes no value.
struct GroupScales {
  float scales[2], zero, minimum = -0.f;
};

/// Calls `use(scales_of)`, where `scales_of(header, row, half, i)` reads the scales of group `4 * half + i`
/// in a row of a tile. The format's codes must be of `Kind`.
template <Codes Kind, typename Use>
__device__ __forceinline__ void with_scales(const TileLayout& layout, Use use) {
  using namespace weight_formats;
  const auto is = [&](int format) { return codes_of(format) == Kind && layout.format == format; };
  const auto half_at = [](const uint8_t* address) { return __half2float(aligned_at<Half>(address)); };
  const auto uniform = [](float scale, float zero, float minimum = -0.f) {
    return GroupScales{{scale, scale}, zero, minimum};
  };
  constexpr float kMiddle = kMiddleCode<Kind>;
  if constexpr (Kind == Codes::kInt6) {
    use([&](const uint8_t* header, int row, int half, int i) {
      const float scale = half_at(header + row * 18 + 16);
      const char2 parts = aligned_at<char2>(header + row * 18 + 8 * half + 2 * i);
      return GroupScales{{scale * parts.x, scale * parts.y}, kMiddle};
    });
  } else if (is(kQ4K) || is(kQ5K)) {
    use([&](const uint8_t* header, int row, int half, int i) {
      const uint4 words = aligned_at<uint4>(header + row * 16);
      const float2 factors = unpack_pair<Half>(words.x);
      // Byte i of each word has all that groups i and 4 + i need. As in `KBlock::six_bits`, for both at once.
      const uint32_t both = permute_bytes(words.y, words.z, 0x400 + 0x101 * i);
      const uint32_t nibbles = permute_bytes(words.w, words.w >> 4, 0x400 + 0x101 * i);
      // In float16 the last bit of 1,024 is worth 1, so an OR adds a small integer to it.
      const uint32_t sums = both >> 2 * half & (half ? 0x00300030 : 0x003f003f) | 0x64006400 |
                            nibbles & (half ? 0x000f000f : 0);
      const float2 six =
          __half22float2(__hsub2(reinterpret_cast<const __half2&>(sums), __float2half2_rn(1024)));
      return uniform(factors.x * six.x, 0, -(factors.y * six.y));
    });
  } else if (is(kQ41) || is(kQ51)) {
    use([&](const uint8_t* header, int row, int half, int i) {
      const float2 both = unpack_pair<Half>(aligned_at<uint32_t>(header + row * 32 + 16 * half + 4 * i));
      return uniform(both.x, 0, both.y);
    });
  } else if (is(kIq4Xs)) {
    use([&](const uint8_t* header, int row, int half, int i) {
      const uint2 words = aligned_at<uint2>(header + row * 8);
      const int part = IQ4_XS::group_scale(words.x >> 16, words.y, 4 * half + i);
      return uniform(unpack_pair<Half>(words.x).x * part, kMiddle);
    });
  } else if (Kind == Codes::kFloat8 || is(kInt4) || is(kInt8)) {
    use([&](const uint8_t* header, int row, int half, int i) {
      const uint8_t* zeros = header + 4 * kBandRows * layout.slots();
      const int slot = (row * kTileGroups + 4 * half + i) >> layout.slot_shift;
      return uniform(aligned_at<float>(header + 4 * slot), Kind == Codes::kFloat8 ? 0 : zeros[slot]);
    });
  } else {
    use([&](const uint8_t* header, int row, int half, int i) {
      return uniform(half_at(header + row * 16 + 8 * half + 2 * i), kMiddle);
    });
  }
}

/// The exact weights for which `codes.pair(step, half)` stands.
template <Codes Kind>
__device__ __forceinline__ float2 exact_pair(const LaneCodes<Kind>& codes, int step, int half,
                                             const GroupScales& group) {
  const float scale = group.scales[step % 2];
  if constexpr (Kind == Codes::kFloat8) {
    const float2 pair = unpack_pair<Half>(codes.template pair<Half>(step, half));
    const auto value = [&](float code) { return fabsf(code * 256) == 480 ? NAN : code * 256 * scale; };
    return {value(pair.x), value(pair.y)};
  } else {
    const uint32_t pair = codes.integers(step, half) >> codes.shift(step);
    const auto value = [&](int code) { return fmaf(code - group.zero, scale, group.minimum); };
    return {value(pair & 0xffff), value(pair >> 16)};
  }
}

/// The exact value of one weight of a matrix.
__device__ __forceinline__ float weight_at(const TileLayout& layout, const uint8_t* bands, unsigned row,
                                           unsigned column) {
  const uint8_t* header =
      bands + int64_t{row / kBandRows} * layout.band_bytes + column / kTileColumns * layout.tile_bytes;
  const int group = column / kGroupColumns % kTileGroups;
  float2 pair;
  with_codes(layout.codes, [&]<Codes Kind>() {
    const LaneCodes<Kind> codes(header + layout.header_bytes + group / 2 * chunk_bytes(Kind),
                                row % kBandRows * 4 + column / 2 % 4);
    GroupScales scales;
    with_scales<Kind>(layout, [&](auto of) { scales = of(header, row % kBandRows, group / 4, group % 4); });
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      if (step == column / 16 % 4) pair = exact_pair(codes, step, column / 8 % 2, scales);
    }
  });
  return column % 2 ? pair.y : pair.x;
}

/// 2 ^ exponent, from -126 to 127.
__device__ __forceinline__ constexpr float two_to(int exponent) {
  return __builtin_bit_cast(float, (exponent + 127) << 23);
}

/// Two numbers of the 16-bit type T, which have the bits of a word.
template <typename T>
using PairOf = std::conditional_t<kIsBFloat16<T>, __nv_bfloat162, __half2>;

template <typename T>
__device__ __forceinline__ uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  const PairOf<T> product = __hmul2(reinterpret_cast<PairOf<T>&>(a), reinterpret_cast<PairOf<T>&>(b));
  return reinterpret_cast<const uint32_t&>(product);
}

/// A group's scales in one word, which turns its codes into weights of the 16-bit type T. The codes are first
/// centred, exactly, so that rounding the scale and the offset errs little more than rounding a weight does.
template <typename T, Codes Kind>
struct RoundedScales {
  /// The scale and the offset; or for Q6_K, the two scales.
  uint32_t word;

  __device__ __forceinline__ static RoundedScales of(const GroupScales& group) {
    const float scale = group.scales[0];
    const float offset = fmaf(kMiddleCode<Kind> - group.zero, scale, group.minimum);
    return {pack_pair<T>(scale * kFactor, Kind == Codes::kInt6 ? group.scales[1] * kFactor : offset)};
  }

  /// The weights for which `codes.pair(step, half)` stands.
  __device__ __forceinline__ uint32_t weights(const LaneCodes<Kind>& codes, int step, int half) const {
    Pair pair = as_pair(codes.template pair<T>(step, half));
    if constexpr (Kind != Codes::kFloat8) {
      const int shift = codes.shift(step);
      // float16 cannot scale up its subnormals enough, so there the codes are added to 1,024 by an OR.
      pair = kIsBFloat16<T> ? __hfma2(pair, both(two_to(127 - shift)), both(-kMiddleCode<Kind> / kFactor))
                            : __hfma2(as_pair(as_word(pair) | 0x64006400), both(two_to(-shift)),
                                      both(-kMiddleCode<Kind> - (1024 >> shift)));
    }
    const Pair scales = as_pair(word), first{scales.x, scales.x}, second{scales.y, scales.y};
    if (Kind == Codes::kInt6) return as_word(__hmul2(pair, step % 2 ? second : first));
    return as_word(Kind == Codes::kFloat8 ? __hmul2(pair, first) : __hfma2(pair, first, second));
  }

 private:
  using Pair = PairOf<T>;
  /// By how much the centred codes are too small.
  static constexpr float kFactor = Kind == Codes::kFloat8 ? (kIsBFloat16<T> ? 0x1p120f : 256)
                                   : kIsBFloat16<T>       ? 64
                                                          : 1;

  __device__ __forceinline__ static Pair as_pair(uint32_t word) { return reinterpret_cast<Pair&>(word); }
  __device__ __forceinline__ static uint32_t as_word(Pair pair) { return reinterpret_cast<uint32_t&>(pair); }
  /// `value` is a normal number of T. Unlike a conversion, this is done at compile time.
  __device__ __forceinline__ static Pair both(float value) {
    const uint32_t bits = __float_as_uint(value);
    const uint32_t half = bits >> 16 & 0x8000 | ((bits & 0x7fffffff) - (112 << 23)) >> 13;
    return as_pair((kIsBFloat16<T> ? bits >> 16 : half) * 0x00010001);
  }
};

}  // namespace nk::formats
