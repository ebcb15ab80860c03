// Joins contiguous tensors. Each is seen as the same number of rows of bytes, and a row of the result is one
// row of each source after another.
#pragma once

#include <span>

#include "launch/gpu.h"

namespace nk::concatenate {

struct Source {
  const void* data;
  int64_t row_bytes;
};

/// A null `gpu` means the CPU. No source is empty.
void run(Gpu* gpu, void* out, int64_t rows, std::span<const Source> sources);

inline constexpr int kThreads = 256;
inline constexpr int kWordsPerThread = 4;
inline constexpr int kPartsPerLaunch = 16;

/// One source. Sizes count words, whose size in bytes is the kernel's variant.
struct Part {
  const void* source;
  /// Where its first row goes.
  void* target;
  int64_t row_words;
  /// It has the blocks from the previous part's `end_block` up to this one.
  int64_t end_block;
};

struct Params {
  int64_t rows;
  int64_t out_row_words;
  Part parts[kPartsPerLaunch];
};

NK_DECLARE_KERNEL(concatenate, Params)

}  // namespace nk::concatenate
