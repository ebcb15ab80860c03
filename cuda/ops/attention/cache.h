// What comes between a model's QKV projection and its attention, in one pass: the RMSNorm of each query and
// key head (QK norm), the rotary position embedding (RoPE), and the write of keys and values to a paged KV
// cache.
#pragma once

#include "int8_rows.h"

namespace nk::attention {

/// A [token, head, column] view with contiguous columns. Its pointer and strides are multiples of 16 bytes.
struct Heads {
  const void* data;
  int64_t token_stride, head_stride;
  /// The weights of each head's RMSNorm, or null for none.
  const float* norm;
};

struct CacheWrite {
  /// Queries, keys and values.
  Heads inputs[3];
  /// Contiguous [token, head, column]. Those of padding tokens get zeros.
  void* queries;
  /// Contiguous [page, keys then values, KV head, row in page, column].
  void* pages;
  bool int8_rows;
  /// Each token's position in its sequence, and its place as page * page_size + row. A token whose place is
  /// outside the cache is padding.
  const int *positions, *cache_rows;
  /// Column i turns with column i + pairs, by frequencies[i] radians a position. Later columns do not turn.
  const float* frequencies;
  int pairs;
  /// Multiplies the cosines and sines.
  float rope_scale;
  float epsilon;
  int tokens, heads, kv_heads, head_size, page_count, page_size;
  /// On a GPU, 2^lane_bits neighbouring lanes share a head, with eight columns each.
  int lane_bits;

  enum Part { kQuery, kKey, kValue };

  /// One of a token's heads, which are numbered through the queries, keys and values.
  struct Head {
    int part, index;
  };

  NK_ANYWHERE int all_heads() const { return heads + 2 * kv_heads; }
  NK_ANYWHERE Head head(int number) const {
    if (number < heads) return {kQuery, number};
    return number < heads + kv_heads ? Head{kKey, number - heads} : Head{kValue, number - heads - kv_heads};
  }
  NK_ANYWHERE bool is_padding(int cache_row) const {
    return cache_row < 0 || cache_row / page_size >= page_count;
  }

  template <typename T>
  NK_ANYWHERE const T* source(int token, Head head) const {
    const Heads& input = inputs[head.part];
    return static_cast<const T*>(input.data) + token * input.token_stride + head.index * input.head_stride;
  }

  /// For an 8-bit row, `T` is a byte.
  template <typename T>
  NK_ANYWHERE T* target(int token, int cache_row, Head head) const {
    if (head.part == kQuery)
      return static_cast<T*>(queries) + (int64_t{token} * heads + head.index) * head_size;
    const int64_t tile = (int64_t{cache_row / page_size} * 2 + head.part - kKey) * kv_heads + head.index;
    const int pitch = int8_rows ? int8_row_bytes(head_size) : head_size;
    return static_cast<T*>(pages) + (tile * page_size + cache_row % page_size) * pitch;
  }
};

/// A null `gpu` means the CPU, which takes float32.
void write_cache(Gpu* gpu, Element element, CacheWrite write);

inline constexpr int kCacheThreads = 128;

NK_DECLARE_KERNEL(write_cache, CacheWrite)

}  // namespace nk::attention
