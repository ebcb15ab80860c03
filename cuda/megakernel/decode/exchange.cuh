// How the blocks of the decode kernel pass activations to each other, with no grid barrier and no fence.
//
// A float is stored as one word whose lowest byte is replaced by a tag, and a reader spin-waits on the words
// that it needs until each has the expected tag. That costs one trip to L2 each way, and leaves 16
// significant bits, twice those of bfloat16.
//
// The tag changes with every layer. A launch starts with all tags at 0, which is never used, and each word
// that is read is written on every step, so a stale word cannot match. No word is overwritten too early
// either: its next value depends on results from every warp that reads it.
#pragma once

#include "megakernel/ring.cuh"
#include "primitives/relaxed.cuh"

namespace nk::megakernel {

inline constexpr uint32_t kTagMask = 0xff;
static_assert(kMaxLayers + 1 < kTagMask);

__device__ __forceinline__ uint32_t next_tag(uint32_t tag) { return tag == kTagMask ? 1 : tag + 1; }

/// `value` as its readers will see it.
__device__ __forceinline__ float without_tag(float value) {
  return __uint_as_float(__float_as_uint(value) & ~kTagMask);
}

template <int Count>
__device__ __forceinline__ void publish(uint32_t* address, const Floats<Count>& values, uint32_t tag) {
  uint32_t words[Count];
#pragma unroll
  for (int i = 0; i < Count; ++i) words[i] = __float_as_uint(without_tag(values[i])) | tag;
  store_relaxed<Count>(address, words);
}

/// Loads values that may not have been published yet. The result's tag byte is 0 if they all have been.
/// Combine the results of several calls with `|`, and return that to `poll`.
template <int Count>
__device__ __forceinline__ uint32_t peek(Floats<Count>& values, const uint32_t* address, uint32_t tag) {
  uint32_t words[Count], differences = 0;
  load_relaxed<Count>(words, address);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    values[i] = __uint_as_float(words[i] ^ tag);
    differences |= words[i] ^ tag;
  }
  return differences;
}

/// Spin-waits: repeats `attempt` until every value that it peeks at has arrived, in every lane of the warp.
template <typename Attempt>
__device__ __forceinline__ void poll(Attempt attempt) {
  for (Patience patience; __any_sync(kAllLanes, attempt() & kTagMask);) patience.spend();
}

}  // namespace nk::megakernel
