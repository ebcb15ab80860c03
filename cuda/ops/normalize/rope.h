// The parameters of rotary position embedding (RoPE).
#pragma once

#include "launch/kernel.h"
#include "lines/lines.h"

namespace nk::normalize {

struct Rope {
  enum Role { kX, kOut, kCos, kSin };
  /// A thread rotates this many pairs, or copies twice as many elements.
  static constexpr int kPairsPerThread = 4;
  static constexpr int kThreads = 256;

  lines::Batch<4> batch;
  lines::Offsets<4> steps;
  void* data[4];
  int length, pairs;
  bool interleaved;
  /// Whether the angles are float32 beside a 16-bit `x`.
  bool has_wider_angles;
  /// How many threads a line takes to rotate, and in all.
  int rotating_threads, line_threads;
};

// The variant's size is the kind.
NK_DECLARE_KERNEL(rope, Rope)

}  // namespace nk::normalize
