// Bitonic sorting networks for a warp and for a block.
#pragma once

#include "items.h"
#include "primitives/warp.cuh"

namespace nk::sort {

template <int Bytes>
using WordOf = std::conditional_t<Bytes == 4, uint32_t, uint64_t>;

/// An array of items in shared memory, whose length is a multiple of 16. It is swizzled, so that threads that
/// each take eight neighbours do not meet in one bank.
template <typename Word>
struct SharedItems {
  __device__ __forceinline__ Item<Word>& operator[](int i) const { return items[i ^ (i >> 3 & 15)]; }

  Item<Word>* items;
};

/// Sorts the lanes' items, and gives each lane the one of its own rank.
template <typename Word>
__device__ __forceinline__ Item<Word> sort_in_warp(Item<Word> item) {
#pragma unroll
  for (int size = 2; size <= kWarpSize; size *= 2) {
#pragma unroll
    for (int gap = size / 2; gap > 0; gap /= 2) {
      const Item<Word> other{__shfl_xor_sync(kAllLanes, item.index, gap),
                             __shfl_xor_sync(kAllLanes, item.key, gap)};
      const bool keeps_smaller = ((lane_index() & gap) == 0) == ((lane_index() & size) == 0);
      if ((other < item) == keeps_smaller) item = other;
    }
  }
  return item;
}

/// Does the network's stages whose gaps are 2^top down to 2^bottom, on the eight items that are 2^spacing
/// apart from `base` on. They are part of sorting runs of 2^level items, which go up and down by turns.
template <typename Word>
__device__ __forceinline__ void exchange_eight(SharedItems<Word> items, int base, int spacing, int top,
                                               int bottom, int level) {
  Item<Word> own[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) own[i] = items[base + (i << spacing)];
#pragma unroll
  for (int bit = 2; bit >= 0; --bit) {
    if (spacing + bit > top || spacing + bit < bottom) continue;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (i >> bit & 1) continue;
      const Item<Word> a = own[i], b = own[i + (1 << bit)];
      const bool swaps = (b < a) != ((base + (i << spacing)) >> level & 1);
      own[i] = swaps ? b : a;
      own[i + (1 << bit)] = swaps ? a : b;
    }
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) items[base + (i << spacing)] = own[i];
}

/// The whole block sorts `count` items, up to three stages between barriers. There must be room to pad them
/// to a power of two. The caller needs no barrier before or after.
template <typename Word>
__device__ __forceinline__ void sort_in_block(SharedItems<Word> items, int count) {
  const int levels = 32 - __clz(max(count, kWarpSize) - 1), padded = 1 << levels;
#pragma unroll 1
  for (int i = count + threadIdx.x; i < padded; i += blockDim.x) items[i] = Item<Word>::none();
  __syncthreads();
  if (padded == kWarpSize) {
    if (threadIdx.x < kWarpSize) items[threadIdx.x] = sort_in_warp(items[threadIdx.x]);
    __syncthreads();
    return;
  }
#pragma unroll 1
  for (int level = 1; level <= levels; ++level) {
#pragma unroll 1
    for (int top = level - 1, bottom = top / 3 * 3; top >= 0; top = bottom - 1, bottom -= 3) {
      const int spacing = min(bottom, levels - 3);
#pragma unroll 1
      for (int group = threadIdx.x; group < padded / 8; group += blockDim.x) {
        const int low_bits = group & ((1 << spacing) - 1);
        exchange_eight(items, (group - low_bits) * 8 + low_bits, spacing, top, bottom, level);
      }
      __syncthreads();
    }
  }
}

}  // namespace nk::sort
