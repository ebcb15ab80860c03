// What the CPU's and the GPU's indexing ops share.
#pragma once

#include "launch/index_fault.h"
#include "launch/kernel.h"
#include "lines/lines.h"
#include "lines/numbers.h"

namespace nk::indexing {

using namespace lines;

/// The tensors of a move. Elements go between the indexed tensor and the plain one, whose positions are those
/// of the index tensor.
enum Side { kIndexed, kPlain, kIndex };

struct Move {
  NK_ANYWHERE int64_t index_at(int64_t offset) const {
    return has_wide_indices ? static_cast<const int64_t*>(index)[offset]
                            : static_cast<const int32_t*>(index)[offset];
  }

  /// Notes a fault if the index is out of range.
  NK_ANYWHERE bool admits(int64_t value) const { return admits_index(value, size, fault); }

  /// Its offsets into the indexed tensor leave out the indexed dimension.
  Batch<3> batch;
  void *indexed, *plain;
  const void* index;
  bool has_wide_indices;
  /// Of an element, or of a gather's run of elements that move as one.
  int bytes;
  /// The indexed dimension.
  int64_t size, stride;
  IndexFault* fault;
};

/// A scatter's batch counts lines, along which `length` values compete for `size` places.
struct Scatter {
  Move move;
  int64_t length;
  Offsets<3> steps;
  /// Whether the lines, and not their elements, are neighbours in the index tensor.
  bool interleaved;
  /// For each place of each line, one more than the last position whose index names it.
  unsigned long long* winners;
};

inline constexpr int kThreads = 256;
inline constexpr int kMovesPerThread = 4;

/// The variant's size is `bytes`.
NK_DECLARE_KERNEL(gather, Move)
/// A thread or a warp writes a whole line, in order. The variant's size is how many threads that is.
NK_DECLARE_KERNEL(scatter_in_order, Scatter)
/// A thread for each value: the first kernel finds the winners, and the second writes them.
NK_DECLARE_KERNEL(scatter_claim, Scatter)
NK_DECLARE_KERNEL(scatter_winners, Scatter)

}  // namespace nk::indexing
