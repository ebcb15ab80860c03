// The operations of lanes.h on CPU vectors, and `words` and `halves` for plain 16-bit weights, for use inside
// `cpu::with_vectors`. `PortableLanes` serves any processor. GCC widens and permutes its generic vectors
// poorly, so each instruction set replaces some of them.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <array>
#include <bit>
#include <utility>

#include "cpu/numeric.h"
#include "cpu/vectors.h"
#include "lanes.h"

namespace nk::formats {

/// Loading a float from here takes no arithmetic unit, as converting an integer and broadcasting it would.
inline constexpr auto kSmallIntegers = [] {
  std::array<float, 384> values;
  for (int i = 0; i < 384; ++i) values[i] = i - 128;
  return values;
}();

template <int Count>
struct PortableLanes {
  static constexpr int kCount = Count;
  using Ints = cpu::Vector<int32_t, Count>;
  using Floats = cpu::Vector<float, Count>;

  /// A vector of `value(lane)` for each lane.
  template <typename Values, typename Function>
  static Values generate(Function value) {
    return [&]<int... Lane>(std::integer_sequence<int, Lane...>) {
      return Values{value(Lane)...};
    }(std::make_integer_sequence<int, Count>{});
  }
  static Ints lane_numbers() {
    return generate<Ints>([](int lane) { return lane; });
  }

  static Ints bytes(const uint8_t* address) {
    return generate<Ints>([=](int lane) { return int{address[lane]}; });
  }
  static Ints signed_bytes(const uint8_t* address) {
    return generate<Ints>([=](int lane) { return int{int8_t(address[lane])}; });
  }
  static Ints words(const uint8_t* address) {
    return generate<Ints>([=](int lane) { return int{read<uint16_t>(address + 2 * lane)}; });
  }
  static Ints nibbles(const uint8_t* address, int first) {
    return (Ints{} + read<int32_t>(address + first / 8 * 4)) >> (lane_numbers() + first % 8) * 4;
  }
  static Floats halves(const uint8_t* address) { return from_half_bits(words(address)); }

  static Floats repeat_half(const uint8_t* address) {
    return cpu::widen_half(read<uint16_t>(address)) - Floats{};
  }
  static float small_integer(int value) { return kSmallIntegers[value + 128]; }

  static Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
  static Floats from_half_bits(Ints bits) {
    return generate<Floats>([&](int lane) { return cpu::widen_half(bits[lane]); });
  }

  static Ints bits(const uint8_t* address, int first) {
    return (Ints{} + read<int32_t>(address)) >> (lane_numbers() + first) & 1;
  }
  static Ints bit_of(Ints values, int bit) { return values >> bit & 1; }

  template <typename Formula>
  static Floats decode(Ints codes, Formula formula) {
    return formula(to_floats(codes & 15));
  }
  template <typename Formula>
  static Floats decode(Ints codes, Ints fifth, Formula formula) {
    return formula(to_floats((codes & 15) | fifth << 4));
  }

  template <uint64_t Low, uint64_t High>
  static Floats look_up(Ints codes, Floats scale) {
    static constexpr uint64_t kEntries[] = {Low, High};
    const auto* entries = reinterpret_cast<const int8_t*>(kEntries);
    return scale * to_floats(generate<Ints>([&](int lane) { return int{entries[codes[lane] & 15]}; }));
  }
};

template <int Count>
struct VectorLanes : PortableLanes<Count> {};

#ifdef __x86_64__

template <>
struct VectorLanes<8> : PortableLanes<8> {
  NK_AVX2 static Ints bytes(const uint8_t* address) {
    return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(address)));
  }
  NK_AVX2 static Ints signed_bytes(const uint8_t* address) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(address)));
  }
  NK_AVX2 static Ints words(const uint8_t* address) {
    return Ints(_mm256_cvtepu16_epi32(read<__m128i>(address)));
  }
  NK_AVX2 static Floats halves(const uint8_t* address) { return _mm256_cvtph_ps(read<__m128i>(address)); }
  NK_AVX2 static Floats repeat_half(const uint8_t* address) {
    return _mm256_cvtph_ps(_mm_set1_epi16(read<int16_t>(address)));
  }
  NK_AVX2 static Floats from_half_bits(Ints bits) {
    const __m256i both = __m256i(bits);
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
  }

  template <uint64_t Low, uint64_t High>
  NK_AVX2 static Floats look_up(Ints codes, Floats scale) {
    const __m256i entries = _mm256_shuffle_epi8(_mm256_set_epi64x(High, Low, High, Low), __m256i(codes & 15));
    return scale * to_floats(Ints(_mm256_slli_epi32(entries, 24)) >> 24);
  }
};

// The conversions have a mask of all lanes because GCC 12 warns falsely about those with none.
template <>
struct VectorLanes<16> : PortableLanes<16> {
  static constexpr __mmask16 kAll = 0xffff;

  NK_AVX512 static Ints bytes(const uint8_t* address) {
    return Ints(_mm512_maskz_cvtepu8_epi32(kAll, read<__m128i>(address)));
  }
  NK_AVX512 static Ints signed_bytes(const uint8_t* address) {
    return Ints(_mm512_maskz_cvtepi8_epi32(kAll, read<__m128i>(address)));
  }
  NK_AVX512 static Ints words(const uint8_t* address) {
    return Ints(_mm512_maskz_cvtepu16_epi32(kAll, _mm256_loadu_epi8(address)));
  }
  NK_AVX512 static Ints nibbles(const uint8_t* address, int first) {
    const Ints pair = Ints(_mm512_set1_epi64(read<int64_t>(address + first / 2)));
    return __builtin_shuffle(pair, lane_numbers() >> 3) >> (lane_numbers() & 7) * 4;
  }
  NK_AVX512 static Floats halves(const uint8_t* address) {
    return _mm512_maskz_cvtph_ps(kAll, _mm256_loadu_epi8(address));
  }
  NK_AVX512 static Floats repeat_half(const uint8_t* address) {
    return _mm512_maskz_cvtph_ps(kAll, _mm256_set1_epi16(read<int16_t>(address)));
  }
  NK_AVX512 static Floats from_half_bits(Ints bits) {
    return _mm512_maskz_cvtph_ps(kAll, _mm512_maskz_cvtepi32_epi16(kAll, __m512i(bits)));
  }
  static __mmask16 bits(const uint8_t* address, int first) { return read<uint16_t>(address + first / 8); }
  NK_AVX512 static __mmask16 bit_of(Ints values, int bit) {
    return _mm512_test_epi32_mask(__m512i(values), _mm512_set1_epi32(1 << bit));
  }

  // A permutation is a table lookup that ignores the index's higher bits. Weights with one scale share a
  // table.
  template <typename Formula>
  NK_AVX512 static Floats decode(Ints codes, Formula formula) {
    return __builtin_shuffle(formula(to_floats(lane_numbers())), codes);
  }
  template <typename Formula>
  NK_AVX512 static Floats decode(Ints codes, __mmask16 fifth, Formula formula) {
    const Floats upper = formula(to_floats(lane_numbers() + 16));
    return _mm512_mask_permutexvar_ps(decode(codes, formula), fifth, __m512i(codes), upper);
  }

  template <uint64_t Low, uint64_t High>
  NK_AVX512 static Floats look_up(Ints codes, Floats scale) {
    const Floats entries = generate<Floats>([](int code) { return float(Codebook{Low, High}[code]); });
    return __builtin_shuffle(scale * entries, codes);
  }
};

#elif defined(__aarch64__)

template <>
struct VectorLanes<4> : PortableLanes<4> {
  static Ints bytes(const uint8_t* address) {
    return Ints(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(read<uint32_t>(address))))));
  }
  static Ints signed_bytes(const uint8_t* address) {
    return Ints(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(read<uint32_t>(address))))));
  }
  static Ints words(const uint8_t* address) { return Ints(vmovl_u16(read<uint16x4_t>(address))); }
  static Floats halves(const uint8_t* address) { return Floats(vcvt_f32_f16(read<float16x4_t>(address))); }
  static Floats repeat_half(const uint8_t* address) {
    return Floats(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(read<uint16_t>(address)))));
  }
  static Floats from_half_bits(Ints bits) {
    return Floats(vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32(int32x4_t(bits)))));
  }

  template <uint64_t Low, uint64_t High>
  static Floats look_up(Ints codes, Floats scale) {
    const int8x16_t entries =
        vqtbl1q_s8(vcombine_s8(vcreate_s8(Low), vcreate_s8(High)), uint8x16_t(codes & 15));
    return scale * to_floats(Ints(vshlq_n_s32(int32x4_t(entries), 24)) >> 24);
  }
};

#endif

}  // namespace nk::formats
