// What the CPU and GPU reductions share: the running results, and the kernels' parameters.
#pragma once

#include <limits>

#include "lines/numbers.h"
#include "lines/team.h"

namespace nk::reduce {

using namespace lines;

struct Problem {
  Lines lines;
  DLDataType dtype;
  const void* x;
  void* out;
  int64_t* indices;
  /// A sum is divided by this.
  int64_t divisor = 1;
  bool largest = true;
};

template <typename Number>
struct Total {
  NK_ANYWHERE static Number prepare(Number term, const Problem&) { return term; }
  NK_ANYWHERE static Total merge(Total a, Total b) { return {plus(a.value, b.value)}; }
  NK_ANYWHERE void add(Number term, int) { value = plus(value, term); }

  Number value = 0;
};

/// The first largest value, and its position in a slice. A minimum is the maximum of the mirrored values.
template <typename Number>
struct Best {
  NK_ANYWHERE static Number prepare(Number value, const Problem& problem) {
    if constexpr (std::is_integral_v<Number>) {
      // Flipping the top bit puts unsigned values in signed order.
      return value ^ (problem.largest ? 0 : -1) ^ (problem.dtype.code == kDLUInt ? kLeast : 0);
    } else {
      return value * (problem.largest ? Number{1} : Number{-1});
    }
  }

  NK_ANYWHERE static bool beats(Number a, Number b) { return !(a <= b) & (b == b); }

  NK_ANYWHERE static Best merge(Best a, Best b) {
    return beats(b.value, a.value) || (!beats(a.value, b.value) && b.position < a.position) ? b : a;
  }

  /// Positions must rise from call to call.
  NK_ANYWHERE void add(Number next, int at) {
    const bool wins = beats(next, value);
    value = wins ? next : value;
    position = wins ? at : position;
  }

  static constexpr Number kLeast = std::is_integral_v<Number> ? std::numeric_limits<Number>::lowest()
                                                              : -std::numeric_limits<Number>::infinity();
  // If nothing beats this, every value equals it, and position 0 is the right answer.
  Number value = kLeast;
  int position = 0;
};

/// Writes the outcome for a line whose extreme is at `index`. The value is copied, so it keeps all its bits.
NK_ANYWHERE void write_extreme(const Problem& problem, const Offsets<3>& line, int64_t index) {
  if (problem.indices) problem.indices[line.of[kIndices]] = index;
  if (!problem.out) return;
  const int bytes = problem.dtype.bits / 8;
  const uint64_t bits = load_bits(problem.x, line.of[kInput] + index * problem.lines.steps.of[kInput], bytes);
  store_bits(problem.out, line.of[kOutput], bytes, bits);
}

inline constexpr int kMostThreads = 256;

struct Pass {
  Problem problem;
  Teams teams;
  /// A `Total` or a `Best` for each slice of each line. Null if a line is one slice.
  void* partials;
  /// For the merging kernels, whose own `teams` work on the partials: how the lines were cut.
  int slices, slice_length;
};

// The variant's size is the kind. In the kernels for columns, a team takes a vector of neighbouring lines.
NK_DECLARE_KERNEL(sum_lines, Pass)
NK_DECLARE_KERNEL(sum_columns, Pass)
NK_DECLARE_KERNEL(sum_merge, Pass)
NK_DECLARE_KERNEL(extreme_lines, Pass)
NK_DECLARE_KERNEL(extreme_columns, Pass)
NK_DECLARE_KERNEL(extreme_merge, Pass)
NK_DECLARE_KERNEL(cumsum, Pass)

// The CPU's versions, in cpu.cc.
void sum_on_cpu(const Problem& problem);
void extreme_on_cpu(const Problem& problem);
void cumsum_on_cpu(const Problem& problem);

}  // namespace nk::reduce
