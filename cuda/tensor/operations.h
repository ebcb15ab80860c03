// Copy, fill and random numbers, as functions of one element. Included by the one file of each
// back end that defines `forEach`.
#pragma once

#include <cmath>
#include <cstdint>

#include "tensor/tensor.h"
#include "tensor/walk.h"

namespace nk::tensor {

// Calls element(offsets, number) for each element, on the target's device.
template <class Element>
void forEach(const Walk& walk, const DLTensor& target, Element element);

inline Type typeOf(const DLTensor& tensor) { return Type(typeKey(tensor.dtype.code, tensor.dtype.bits)); }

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

template <class Word, int Count>
struct alignas(Count * sizeof(Word)) Several {
  Word words[Count];
};

// The casts that models make all the time: `Count` elements at once, with the types known at compile time.
template <class ToWord, Type To, class FromWord, Type From, int Count>
struct CommonCast : Move<Several<FromWord, Count>> {
  NK_ANYWHERE void store(int64_t offset, Several<FromWord, Count> source) const {
    Several<ToWord, Count> result;
    for (int i = 0; i < Count; ++i) convert(To, result.words, i, From, source.words[i]);
    at<Several<ToWord, Count>>(this->target, offset) = result;
  }
};

template <class Word>
struct Fill {
  NK_ANYWHERE Word load(int64_t, int64_t) const { return word; }
  NK_ANYWHERE void store(int64_t offset, Word) const { at<Word>(target, offset) = word; }
  void* target;
  Word word;
};

// One thread adds up each result, which suits a few terms: the heads of a group, say.
struct Sum {
  NK_ANYWHERE double load(int64_t offset, int64_t) const {
    double total = 0, term;
    for (int64_t i = 0; i < terms; ++i) {
      int64_t index = offset + i * step;
      uint64_t bits = type == kFloat64   ? at<uint64_t>(source, index)
                      : type == kFloat32 ? at<uint32_t>(source, index)
                                         : at<uint16_t>(source, index);
      convert(kFloat64, &term, 0, type, bits);
      total += term;
    }
    return total;
  }
  NK_ANYWHERE void store(int64_t offset, double total) const { tensor::store(type, target, offset, total); }
  void *target, *source;
  Type type;
  int64_t terms, step;
};

// Counter-based: element n depends on the seed and n alone. SplitMix64, then the Box-Muller transform.
struct Normal {
  static NK_ANYWHERE uint64_t mix(uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
  NK_ANYWHERE float load(int64_t, int64_t number) const {
    uint64_t bits = mix(key + (number + 1) * 0x9e3779b97f4a7c15);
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

// Calls use(Word{}) with the unsigned type of this many bytes, up to 8.
template <class Use>
void withWord(int bytes, Use use) {
  if (bytes == 1) return use(uint8_t{});
  if (bytes == 2) return use(uint16_t{});
  if (bytes == 4) return use(uint32_t{});
  use(uint64_t{});
}

// Makes each `size` neighbours one element, if both tensors' rows are contiguous and aligned to that.
// `grouped` is how many of the tensors' own elements make one of the walk's already.
inline bool group(Walk& walk, const DLTensor& target, const DLTensor& source, int size, int grouped = 1) {
  auto elementOf = [&](const DLTensor& tensor) {
    return reinterpret_cast<intptr_t>(tensor.data) / (tensor.dtype.bits / 8 * grouped);
  };
  int64_t bits = walk.shape[0] | elementOf(target) | elementOf(source);
  for (int i = 1; i < walk.ndim; ++i) bits |= walk.strides[i].target | walk.strides[i].source;
  if (walk.strides[0].target != 1 || walk.strides[0].source != 1 || bits % size != 0) return false;
  walk.count /= size;
  walk.shape[0] /= size;
  for (int i = 1; i < walk.ndim; ++i)
    walk.strides[i] = {walk.strides[i].target / size, walk.strides[i].source / size};
  return true;
}

// Groups elements of one dtype as far as it can, and calls use(Word{}) with a type of a group's size.
template <class Use>
void withWidestWord(Walk& walk, const DLTensor& target, const DLTensor& source, Use use) {
  int bytes = target.dtype.bits / 8;
  for (int grouped = 1; bytes < 16 && group(walk, target, source, 2, grouped); grouped *= 2) bytes *= 2;
  bytes == 16 ? use(Bytes16{}) : withWord(bytes, use);
}

// Calls use(target, source). A long contiguous run comes in two parts, so that a few elements left over at
// its end do not keep the rest from being grouped.
template <class Use>
void withEvenParts(const DLTensor& target, const DLTensor& source, Use use) {
  constexpr int64_t kLargestGroup = 16, kWorthTwoLaunches = 1 << 21;
  Walk walk(target, source);
  int64_t rest = walk.count % kLargestGroup, unit = 1;
  bool contiguous = walk.ndim == 1 && walk.strides[0].target == 1 && walk.strides[0].source == 1;
  if (!contiguous || rest == 0 || walk.count < kWorthTwoLaunches) return use(target, source);
  auto usePart = [&](int64_t start, int64_t count) {
    auto partOf = [&](const DLTensor& whole) {
      void* data = static_cast<char*>(whole.data) + start * (whole.dtype.bits / 8);
      return DLTensor{data, whole.device, 1, whole.dtype, &count, &unit, 0};
    };
    use(partOf(target), partOf(source));
  };
  usePart(0, walk.count - rest);
  usePart(walk.count - rest, rest);
}

inline void copyPart(const DLTensor& target, const DLTensor& source) {
  Walk walk(target, source);
  Type to = typeOf(target), from = typeOf(source);
  auto run = [&](auto element) {
    element.target = target.data;
    element.source = source.data;
    forEach(walk, target, element);
  };
  if (to == from)
    return withWidestWord(walk, target, source, [&](auto word) { run(Move<decltype(word)>{}); });
  auto common = [&]<class ToWord, Type To, class FromWord, Type From>(
                    CommonCast<ToWord, To, FromWord, From, 1> single) {
    if (to != To || from != From) return false;
    group(walk, target, source, 4) ? run(CommonCast<ToWord, To, FromWord, From, 4>{}) : run(single);
    return true;
  };
  if (common(CommonCast<__half, kFloat16, uint32_t, kFloat32, 1>{})) return;
  if (common(CommonCast<__nv_bfloat16, kBfloat16, uint32_t, kFloat32, 1>{})) return;
  if (common(CommonCast<float, kFloat32, uint16_t, kFloat16, 1>{})) return;
  if (common(CommonCast<float, kFloat32, uint16_t, kBfloat16, 1>{})) return;
  withWord(source.dtype.bits / 8, [&](auto word) { run(Cast<decltype(word)>{{}, to, from}); });
}

void copy(const DLTensor& target, const DLTensor& source) { withEvenParts(target, source, copyPart); }

void fill(const DLTensor& target, double value) {
  alignas(Bytes16) unsigned char pattern[sizeof(Bytes16)];
  for (size_t i = 0; i < sizeof pattern * 8 / target.dtype.bits; ++i)
    store(typeOf(target), pattern, i, value);
  withEvenParts(target, target, [&](const DLTensor& part, const DLTensor&) {
    Walk walk(part, part);
    withWidestWord(walk, part, part, [&](auto word) {
      memcpy(&word, pattern, sizeof word);
      forEach(walk, part, Fill<decltype(word)>{part.data, word});
    });
  });
}

void sum(const DLTensor& target, const DLTensor& source) {
  int last = target.ndim;
  forEach(Walk(target, source), target,
          Sum{target.data, source.data, typeOf(target), source.shape[last], source.strides[last]});
}

void randn(const DLTensor& target, int64_t seed) {
  forEach(Walk(target, target), target, Normal{target.data, typeOf(target), Normal::mix(seed)});
}

}  // namespace nk::tensor
