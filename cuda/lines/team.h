// How a GPU's threads share out a batch of lines.
//
// A team of `lanes` threads takes one slice of one line. Short lines are one slice, and many teams share a
// warp; long lines have a block for each slice. Where lines are interleaved in memory, so are their teams'
// threads, so that a warp's loads are coalesced either way.
#pragma once

#include <bit>

#include "launch/gpu.h"
#include "lines.h"

namespace nk::lines {

struct Teams {
  Teams() = default;

  /// For `count` lines. `wanted_lanes` is rounded up to a power of two, and limited by `most_threads`.
  Teams(int64_t count, bool interleaved, int64_t wanted_lanes, int most_threads) : count(count) {
    if (interleaved) interleave_bits = bits_for(std::min<int64_t>(count, kWarpSize));
    lane_bits = bits_for(std::clamp<int64_t>(wanted_lanes, 1, most_threads >> interleave_bits));
  }

  NK_ANYWHERE int lanes() const { return 1 << lane_bits; }
  /// How many teams have their threads interleaved.
  NK_ANYWHERE int interleave() const { return 1 << interleave_bits; }
  /// The threads of those teams: either a whole block, or a warp at most.
  NK_ANYWHERE int span() const { return lanes() << interleave_bits; }

  int threads() const { return span() > kWarpSize ? span() : 4 * kWarpSize; }
  int64_t blocks() const { return ceil_div<int64_t>(count, threads() >> lane_bits) * slices; }

  /// Cuts lines of `length` into at most `wanted` slices, none of them empty, whose length is a multiple of
  /// `unit`. There are more if that is needed for positions within a slice to fit in an int.
  void cut(int64_t length, int64_t wanted, int64_t unit) {
    const int64_t units = ceil_div(std::max<int64_t>(length, 1), unit);
    slice_length = std::min(ceil_div(units, std::max<int64_t>(wanted, 1)), (int64_t{1} << 30) / unit) * unit;
    slices = ceil_div<int64_t>(units * unit, slice_length);
  }

  int64_t count = 0;
  int lane_bits = 0;
  int interleave_bits = 0;
  int slices = 1;
  int slice_length = 0;

 private:
  static int bits_for(int64_t count) { return std::bit_width(static_cast<uint64_t>(count - 1)); }
};

}  // namespace nk::lines
