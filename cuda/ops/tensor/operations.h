// Copy, fill and random numbers, as operations on one element, and the kernels that apply them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <tuple>

#include "launch/kernel.h"
#include "walk.h"

namespace nk::tensor {

// Each operation splits into a load and a store, so that a GPU thread can have several loads in flight.
template <class Word>
struct Move {
  NK_ANYWHERE Word load(int64_t offset, int64_t) const { return at<Word>(source, offset); }
  NK_ANYWHERE void store(int64_t offset, Word word) const { at<Word>(target, offset) = word; }
  void *target, *source;
};

template <class Word>
struct Cast : Move<Word> {
  NK_ANYWHERE void store(int64_t offset, Word word) const { convert(to, this->target, offset, from, word); }
  Type to, from;
};

// The casts that models make all the time: `Count` elements at once, with the types known at compile time.
template <class ToWord, Type To, class FromWord, Type From, int Count>
struct CommonCast : Move<Run<FromWord, Count>> {
  NK_ANYWHERE void store(int64_t offset, Run<FromWord, Count> source) const {
    Run<ToWord, Count> result;
    for (int i = 0; i < Count; ++i) convert(To, result.values, i, From, source.values[i]);
    at<Run<ToWord, Count>>(this->target, offset) = result;
  }
};

template <class Word>
struct Fill {
  NK_ANYWHERE Word load(int64_t, int64_t) const { return word; }
  NK_ANYWHERE void store(int64_t offset, Word) const { at<Word>(target, offset) = word; }
  void* target;
  Word word;
};

// Counter-based: element n depends on the seed and n alone. SplitMix64, then the Box-Muller transform.
struct Normal {
  NK_ANYWHERE float load(int64_t, int64_t number) const {
    const uint64_t bits = split_mix(key + (number + 1) * kSplitMixStep);
    const float uniform = (static_cast<uint32_t>(bits) + 0.5f) * 0x1p-32f;
    const float angle = static_cast<uint32_t>(bits >> 40) * (6.2831853f * 0x1p-24f);
#ifdef __CUDA_ARCH__
    // The hardware's logarithm is too coarse near 1, where a series takes over, and its cosine beyond pi.
    const float gap = 1 - uniform, series = gap * (2 + gap * (1 + gap * (2.f / 3 + gap * 0.5f)));
    float logarithm, radius;
    asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(logarithm) : "f"(uniform));
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(radius) : "f"(gap < 0x1p-5f ? series : -2 * kLn2 * logarithm));
    return -radius * __cosf(angle - 3.14159265f);
#else
    return sqrtf(-2 * logf(uniform)) * cosf(angle);
#endif
  }
  NK_ANYWHERE void store(int64_t offset, float value) const { tensor::store(type, target, offset, value); }
  void* target;
  Type type;
  uint64_t key;
};

// Four neighbours at a time, of float32, float16 or bfloat16.
struct FourNormals : Normal {
  NK_ANYWHERE Floats<4> load(int64_t, int64_t number) const {
    Floats<4> values;
    for (int i = 0; i < 4; ++i) values[i] = Normal::load(0, 4 * number + i);
    return values;
  }
  NK_ANYWHERE void store(int64_t offset, Floats<4> values) const {
    const auto narrow = [&]<class Word>(Word, Type to) {
      Run<Word, 4> words;
      for (int i = 0; i < 4; ++i) tensor::store(to, words.values, i, values[i]);
      at<Run<Word, 4>>(target, offset) = words;
    };
    if (type == kFloat32) return narrow(float{}, kFloat32);
    type == kFloat16 ? narrow(__half{}, kFloat16) : narrow(__nv_bfloat16{}, kBfloat16);
  }
};

struct alignas(16) Bytes16 {
  uint64_t low, high;
};

inline constexpr int kThreads = 256;
inline constexpr int kElementsPerThread = 4;

template <class Operation>
struct ForEach {
  Walk walk;
  Operation operation;
  // The walk's sizes but the outermost, if indices have 32 bits.
  Divisor sizes[7];
};

// Calls X(kernel name, operation) for every operation that `forEach` is used with.
#define NK_ELEMENT_OPERATIONS(X)                                                 \
  X(move_1, Move<uint8_t>)                                                       \
  X(move_2, Move<uint16_t>)                                                      \
  X(move_4, Move<uint32_t>)                                                      \
  X(move_8, Move<uint64_t>)                                                      \
  X(move_16, Move<Bytes16>)                                                      \
  X(cast_from_1, Cast<uint8_t>)                                                  \
  X(cast_from_2, Cast<uint16_t>)                                                 \
  X(cast_from_4, Cast<uint32_t>)                                                 \
  X(cast_from_8, Cast<uint64_t>)                                                 \
  X(f32_to_f16, CommonCast<__half, kFloat16, uint32_t, kFloat32, 1>)             \
  X(f32_to_f16_x4, CommonCast<__half, kFloat16, uint32_t, kFloat32, 4>)          \
  X(f32_to_bf16, CommonCast<__nv_bfloat16, kBfloat16, uint32_t, kFloat32, 1>)    \
  X(f32_to_bf16_x4, CommonCast<__nv_bfloat16, kBfloat16, uint32_t, kFloat32, 4>) \
  X(f16_to_f32, CommonCast<float, kFloat32, uint16_t, kFloat16, 1>)              \
  X(f16_to_f32_x4, CommonCast<float, kFloat32, uint16_t, kFloat16, 4>)           \
  X(bf16_to_f32, CommonCast<float, kFloat32, uint16_t, kBfloat16, 1>)            \
  X(bf16_to_f32_x4, CommonCast<float, kFloat32, uint16_t, kBfloat16, 4>)         \
  X(fill_1, Fill<uint8_t>)                                                       \
  X(fill_2, Fill<uint16_t>)                                                      \
  X(fill_4, Fill<uint32_t>)                                                      \
  X(fill_8, Fill<uint64_t>)                                                      \
  X(fill_16, Fill<Bytes16>)                                                      \
  X(normal, Normal)                                                              \
  X(normal_x4, FourNormals)

// The variant's size is the number of bits in an element's index and offsets: 32 or 64.
#define NK_DECLARE_FOR_EACH(name, ...)          \
  NK_DECLARE_KERNEL(name, ForEach<__VA_ARGS__>) \
  constexpr const auto& kernelFor(const __VA_ARGS__&) { return kernels::name; }
NK_ELEMENT_OPERATIONS(NK_DECLARE_FOR_EACH)
#undef NK_DECLARE_FOR_EACH

inline constexpr int kTransposeTile = 64;

// A copy whose source is contiguous down the columns, and whose target along the rows.
struct Transpose {
  void *target, *source;
  int64_t rows, columns;
  Offsets rowStride, columnStride;
  Walk matrices;
};

struct Publication {
  uint32_t* flag;
  void* target;
  const void* source;
  int words;
};

// The variant's size is the bytes of a word.
NK_DECLARE_KERNEL(transpose, Transpose)
NK_DECLARE_KERNEL(publish, Publication)

// The unsigned type of this many bytes.
template <int Bytes>
using WordOf = std::tuple_element_t<std::countr_zero(unsigned{Bytes}),
                                    std::tuple<uint8_t, uint16_t, uint32_t, uint64_t, Bytes16>>;

}  // namespace nk::tensor
