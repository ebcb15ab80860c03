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
    uint64_t bits = split_mix(key + (number + 1) * kSplitMixStep);
    float radius = sqrtf(-2 * logf((static_cast<uint32_t>(bits) + 0.5f) * 0x1p-32f));
    return radius * cosf((bits >> 40) * (6.2831853f * 0x1p-24f));
  }
  NK_ANYWHERE void store(int64_t offset, float value) const { tensor::store(type, target, offset, value); }
  void* target;
  Type type;
  uint64_t key;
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
  X(normal, Normal)

// The variant's size is the number of bits in an element's index: 32 or 64.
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
