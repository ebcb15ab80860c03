// What the CPU's and the GPU's normalizations share.
//
// Each method needs two statistics of a line. The center is its maximum for a softmax, its mean for a layer
// norm, and otherwise zero. The spread is the sum of a term for each element: the exponential, square or
// magnitude of its distance from the center. Those of a long line are merged from those of its slices.
#pragma once

#include <cmath>
#include <limits>

#include "lines/numbers.h"
#include "lines/team.h"
#include "normalize.h"

namespace nk::normalize {

using namespace lines;

struct Problem {
  Method method;
  Lines lines;
  /// Of `x`, of the weight and the bias, and of `out`.
  DLDataType dtype, weight_dtype, out_dtype;
  const void *x, *weight, *bias;
  void* out;
  double epsilon;
};

NK_ANYWHERE bool is_softmax(Method method) { return method <= kLogSoftmax; }

/// Where the search for a softmax's maximum starts. It is finite, so a slice that is all -infinity has a
/// spread of zero, not NaN.
template <typename Number>
inline constexpr Number kLowestCenter = std::numeric_limits<Number>::lowest();

template <typename Number>
struct alignas(2 * sizeof(Number)) Statistics {
  /// The spread of this slice, of `size` elements, around the center of its whole line.
  NK_ANYWHERE Number spread_around(Number line_center, int size, Method method) const {
    const Number shift = center - line_center;
    return is_softmax(method) ? spread * std::exp(shift) : spread + size * shift * shift;
  }

  /// Of a whole line: what multiplies each distance from the center or, for a softmax, its exponential. For
  /// a log-softmax it is added to the distance.
  NK_ANYWHERE Number factor(const Problem& problem) const {
    const Method method = problem.method;
    if (is_softmax(method)) return method == kSoftmax ? 1 / spread : -std::log(spread);
    const Number epsilon = problem.epsilon;
    if (method <= kRmsNorm) return 1 / std::sqrt(spread / problem.lines.length + epsilon);
    const Number norm = method == kL2Norm ? std::sqrt(spread) : spread;
    return 1 / (norm < epsilon ? epsilon : norm);
  }

  Number center, spread;
};

/// A line of one slice, or whose slices' blocks are a cluster, takes one launch, of `kWhole`. Any other takes
/// one for each of the other phases.
enum Phase { kWhole, kMeasure, kMerge, kApply };

inline constexpr int kMostThreads = 512;

struct Pass {
  Problem problem;
  Teams teams;
  Phase phase;
  /// How many slices a line has, which `teams` does not say in `kMerge`.
  int slices;
  /// Between phases: for each line, the `Statistics` of each slice and then of the whole.
  void* statistics;
  /// The bytes of shared memory for the teams' reductions and a cluster's statistics. The slices follow them.
  int exchange_bytes;
};

/// The kernel of rows.cu gives each thread runs of this many elements: one, or else 64 bytes of them.
inline constexpr int kRunLength = 8, kMostRowThreads = 1024;
NK_ANYWHERE constexpr int most_runs(int kind) { return kind == kFloat32 ? 2 : 4; }

/// The variant's sizes are the kind, and the runs of a thread.
NK_DECLARE_KERNEL(norm_rows, Problem)

/// The kernel of columns.cu: its threads, the blocks on a multiprocessor, and the limits of a strip.
inline constexpr int kColumnThreads = 256, kColumnBlocks = 3, kMostStripColumns = 128, kMostStripSlices = 512;
/// The statistics of each column: the strip's, and each warp's.
inline constexpr int kColumnStatisticsBytes =
    (1 + kColumnThreads / kWarpSize) * kMostStripColumns * sizeof(Statistics<float>);

struct ColumnPass {
  Problem problem;
  /// The vectors in a strip's row, which is a power of two, and those that a thread takes.
  int across, vectors_each;
  int slices;
  int64_t strips;
  /// With several slices, zeros: [strip][slices + 1][column].
  uint64_t* exchange;
};

// The variant's size is the kind.
NK_DECLARE_KERNEL(softmax_columns, ColumnPass)
NK_DECLARE_KERNEL(softmax, Pass)
NK_DECLARE_KERNEL(norm, Pass)

void normalize_on_cpu(const Problem& problem);

}  // namespace nk::normalize
