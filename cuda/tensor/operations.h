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
  NK_ANYWHERE void store(int64_t offset, Word word) const {
    convert(to, this->target, offset, from, &word, 0);
  }
  Type to, from;
};

// The casts that models make all the time, with the types known at compile time.
template <class Word, Type To, Type From>
struct FixedCast : Move<Word> {
  NK_ANYWHERE void store(int64_t offset, Word word) const {
    convert(To, this->target, offset, From, &word, 0);
  }
};

struct Fill {
  NK_ANYWHERE double load(int64_t, int64_t) const { return value; }
  NK_ANYWHERE void store(int64_t offset, double) const { tensor::store(type, target, offset, value); }
  void* target;
  Type type;
  double value;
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

// Doubles the element size for as long as both tensors' rows are contiguous and aligned to it.
inline int widen(Walk& walk, const DLTensor& target, const DLTensor& source) {
  int bytes = target.dtype.bits / 8;
  if (walk.strides[0].target != 1 || walk.strides[0].source != 1) return bytes;
  for (; bytes < 16; bytes *= 2) {
    int64_t odd = walk.shape[0] |
                  (reinterpret_cast<intptr_t>(target.data) | reinterpret_cast<intptr_t>(source.data)) / bytes;
    for (int i = 1; i < walk.ndim; ++i) odd |= walk.strides[i].target | walk.strides[i].source;
    if (odd & 1) break;
    walk.count /= 2;
    walk.shape[0] /= 2;
    for (int i = 1; i < walk.ndim; ++i)
      walk.strides[i] = {walk.strides[i].target / 2, walk.strides[i].source / 2};
  }
  return bytes;
}

void copy(const DLTensor& target, const DLTensor& source) {
  Walk walk(target, source);
  Type to = typeOf(target), from = typeOf(source);
  auto run = [&](auto element) {
    element.target = target.data;
    element.source = source.data;
    forEach(walk, target, element);
  };
  if (to == from) {
    int bytes = widen(walk, target, source);
    if (bytes == 16) return run(Move<Bytes16>{});
    return withWord(bytes, [&](auto word) { run(Move<decltype(word)>{}); });
  }
  if (from == kFloat32 && to == kFloat16) return run(FixedCast<float, kFloat16, kFloat32>{});
  if (from == kFloat32 && to == kBfloat16) return run(FixedCast<float, kBfloat16, kFloat32>{});
  if (from == kFloat16 && to == kFloat32) return run(FixedCast<uint16_t, kFloat32, kFloat16>{});
  if (from == kBfloat16 && to == kFloat32) return run(FixedCast<uint16_t, kFloat32, kBfloat16>{});
  withWord(source.dtype.bits / 8, [&](auto word) { run(Cast<decltype(word)>{{}, to, from}); });
}

void fill(const DLTensor& target, double value) {
  forEach(Walk(target, target), target, Fill{target.data, typeOf(target), value});
}

void randn(const DLTensor& target, int64_t seed) {
  forEach(Walk(target, target), target, Normal{target.data, typeOf(target), Normal::mix(seed)});
}

}  // namespace nk::tensor
