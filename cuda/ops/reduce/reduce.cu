// Sums, extremes and cumulative sums. Each team folds one slice of a line. If lines have several slices, the
// partial results go to memory and a second kernel merges them: there are no atomics, so the bits repeat.
#include "folds.h"
#include "lines/runs.cuh"
#include "lines/team.cuh"

namespace nk::reduce {
namespace {

// A thread issues this many loads before it uses the first, to hide the memory's latency.
constexpr int kLoadsInFlight = 4;

/// Calls `use(load(i), i)` for the positions below `end` that fall to this member, in rising order.
template <int InFlight = kLoadsInFlight, typename Load, typename Use>
__device__ __forceinline__ void for_share(const Member& member, int begin, int end, Load load, Use use) {
  const int lanes = member.teams.lanes();
#pragma unroll 1
  for (int first = begin + member.lane; first < end; first += InFlight * lanes) {
    decltype(load(0)) loaded[InFlight];
#pragma unroll
    for (int i = 0; i < InFlight; ++i) {
      if (first + i * lanes < end) loaded[i] = load(first + i * lanes);
    }
#pragma unroll
    for (int i = 0; i < InFlight; ++i) {
      if (first + i * lanes < end) use(loaded[i], first + i * lanes);
    }
  }
}

template <typename Fold>
__device__ __forceinline__ Fold merge_team(const Member& member, Fold fold) {
  __shared__ __align__(16) char shared[kMostThreads * sizeof(Fold)];
  return member.reduce(fold, reinterpret_cast<Fold*>(shared),
                       [](Fold a, Fold b) { return Fold::merge(a, b); });
}

template <int Kind>
__device__ __forceinline__ void finish(const Problem& problem, int64_t line, Total<Computed<Kind>> total) {
  if constexpr (Kind != kInteger) total.value /= static_cast<Computed<Kind>>(problem.divisor);
  static_cast<Stored<Kind>*>(problem.out)[problem.lines.batch.offsets(line).of[kOutput]] = total.value;
}

template <int Kind>
__device__ __forceinline__ void finish(const Problem& problem, int64_t line, Best<Computed<Kind>> best) {
  write_extreme(problem, problem.lines.batch.offsets(line), best.position);
}

template <int Kind, typename Fold>
__device__ __forceinline__ void deliver(const Pass& pass, int64_t line, int slice, Fold fold) {
  if (!pass.partials) return finish<Kind>(pass.problem, line, fold);
  static_cast<Fold*>(pass.partials)[line * pass.teams.slices + slice] = fold;
}

template <int Kind, typename Fold>
__device__ __forceinline__ void fold_slice(const Problem& problem, const Member& member, Fold& fold) {
  const int64_t step = problem.lines.steps.of[kInput];
  const int64_t start = problem.lines.batch.offsets(member.line).of[kInput] + member.slice_start() * step;
  const int size = member.slice_size(problem.lines.length);
  auto add = [&](Computed<Kind> value, int at) { fold.add(Fold::prepare(value, problem), at); };
  if constexpr (Kind == kInteger) {
    for_share(
        member, 0, size, [&](int i) { return load_integer(problem.x, start + i * step, problem.dtype); },
        add);
  } else {
    constexpr int kCount = kWidth<Kind>;
    const Stored<Kind>* first = static_cast<const Stored<Kind>*>(problem.x) + start;
    auto element = [&](int i) { return first[i * step]; };
    int done = 0;
    if (step == 1) {
      // Single elements lead up to the first aligned vector, and follow the last.
      const int head =
          min(size, static_cast<int>(-reinterpret_cast<uintptr_t>(first) % kVectorBytes / sizeof *first));
      const int vectors = (size - head) / kCount;
      for_share<1>(member, 0, head, element, add);
      for_share(
          member, 0, vectors, [&](int i) { return reinterpret_cast<const Packed<Kind>*>(first + head)[i]; },
          [&](Packed<Kind> packed, int i) {
            const Values<Kind> values = unpack<Kind>(packed);
#pragma unroll
            for (int j = 0; j < kCount; ++j) add(values[j], head + i * kCount + j);
          });
      done = head + vectors * kCount;
    }
    for_share(member, done, size, element, add);
  }
}

template <template <typename> class Fold, int Kind>
__device__ __forceinline__ void fold_lines(const Pass& pass) {
  follow_earlier_kernels();
  const Member member(pass.teams);
  Fold<Computed<Kind>> fold;
  if (member.has_line()) fold_slice<Kind>(pass.problem, member, fold);
  fold = merge_team(member, fold);
  if (member.has_line() && member.lane == 0) deliver<Kind>(pass, member.line, member.slice, fold);
}

template <template <typename> class Fold, int Kind>
__device__ __forceinline__ void fold_columns(const Pass& pass) {
  using Column = Fold<Computed<Kind>>;
  constexpr int kCount = kWidth<Kind>;
  follow_earlier_kernels();
  const Problem& problem = pass.problem;
  const Member member(pass.teams);
  const int64_t line = member.line * kCount, step = problem.lines.steps.of[kInput];
  Column columns[kCount];
  if (member.has_line()) {
    const Stored<Kind>* first = static_cast<const Stored<Kind>*>(problem.x) +
                                problem.lines.batch.offsets(line).of[kInput] + member.slice_start() * step;
    for_share(
        member, 0, member.slice_size(problem.lines.length),
        [&](int i) { return *reinterpret_cast<const Packed<Kind>*>(first + i * step); },
        [&](Packed<Kind> packed, int i) {
          const Values<Kind> values = unpack<Kind>(packed);
#pragma unroll
          for (int j = 0; j < kCount; ++j) columns[j].add(Column::prepare(values[j], problem), i);
        });
  }
#pragma unroll 1
  for (int j = 0; j < kCount; ++j) {
    const Column column = merge_team(member, columns[0]);
    if (member.has_line() && member.lane == 0) deliver<Kind>(pass, line + j, member.slice, column);
    // Shifting keeps the array in registers, which indexing it by j would not.
#pragma unroll
    for (int i = 0; i + 1 < kCount; ++i) columns[i] = columns[i + 1];
  }
}

/// Folds the first `count` of a line's partial results. A `Best` then holds the number of the winning slice.
template <typename Fold>
__device__ __forceinline__ Fold fold_partials(const Member& member, const Fold* partials, int count) {
  Fold fold;
  for_share(
      member, 0, member.has_line() ? count : 0, [&](int i) { return partials[i].value; },
      [&](auto value, int i) { fold.add(value, i); });
  return merge_team(member, fold);
}

template <template <typename> class Fold, int Kind>
__device__ __forceinline__ void merge_slices(const Pass& pass) {
  follow_earlier_kernels();
  const Member member(pass.teams);
  const auto* partials = static_cast<const Fold<Computed<Kind>>*>(pass.partials) + member.line * pass.slices;
  const auto fold = fold_partials(member, partials, pass.slices);
  if (!member.has_line() || member.lane != 0) return;
  if constexpr (std::is_same_v<Fold<float>, Total<float>>) {
    finish<Kind>(pass.problem, member.line, fold);
  } else {
    write_extreme(pass.problem, pass.problem.lines.batch.offsets(member.line),
                  int64_t{fold.position} * pass.slice_length + partials[fold.position].position);
  }
}

// A slice starts from the totals of those before it, which `sum_lines` has written. The team then goes along
// it a vector for each lane at a time.
template <int Kind>
__device__ __forceinline__ void scan_lines(const Pass& pass) {
  using Number = Computed<Kind>;
  constexpr int kCount = kWidth<Kind>;
  __shared__ Number shared[kMostThreads];
  follow_earlier_kernels();
  const Lines& lines = pass.problem.lines;
  const Member member(pass.teams);
  const auto* partials = static_cast<const Total<Number>*>(pass.partials) + member.line * pass.teams.slices;
  Number carry = member.slice > 0 ? fold_partials(member, partials, member.slice).value : 0;

  const Offsets<3> line = lines.batch.offsets(member.line);
  const int size = member.slice_size(lines.length), stride = pass.teams.lanes() * kCount;
  auto strip_of = [&](const void* data, Role role) {
    const int64_t step = lines.steps.of[role];
    return Strip<Kind>(data, line.of[role] + member.slice_start() * step, step, 0,
                       member.has_line() ? size : 0);
  };
  const Strip<Kind> x = strip_of(pass.problem.x, kInput), out = strip_of(pass.problem.out, kOutput);
  Packed<Kind> next = x.load(member.lane * kCount);
#pragma unroll 1
  for (int first = 0; first < size; first += stride) {
    const int at = first + member.lane * kCount;
    Values<Kind> values = unpack<Kind>(next);
    if (first + stride < size) next = x.load(at + stride);
#pragma unroll
    for (int i = 1; i < kCount; ++i) values[i] = plus(values[i - 1], values[i]);
    Number total;
    const Number before = plus(carry, member.scan(values[kCount - 1], shared, total));
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = plus(before, values[i]);
    out.write(at, values);
    carry = plus(carry, total);
  }
}

}  // namespace

#define NK_FOLD_KERNEL(name, body, Fold, kind) \
  NK_ENTRY(name, nk_##name##_##kind, __launch_bounds__(kMostThreads, 4), body<Fold, kind>)

#define NK_LINE_KERNELS(kind)                             \
  NK_FOLD_KERNEL(sum_lines, fold_lines, Total, kind)      \
  NK_FOLD_KERNEL(sum_merge, merge_slices, Total, kind)    \
  NK_FOLD_KERNEL(extreme_lines, fold_lines, Best, kind)   \
  NK_FOLD_KERNEL(extreme_merge, merge_slices, Best, kind) \
  NK_KERNEL(cumsum, __launch_bounds__(kMostThreads), scan_lines, kind)

#define NK_COLUMN_KERNELS(kind)                          \
  NK_FOLD_KERNEL(sum_columns, fold_columns, Total, kind) \
  NK_FOLD_KERNEL(extreme_columns, fold_columns, Best, kind)

NK_LINE_KERNELS(1)
NK_LINE_KERNELS(2)
NK_LINE_KERNELS(3)
NK_LINE_KERNELS(4)
NK_LINE_KERNELS(5)
NK_COLUMN_KERNELS(1)
NK_COLUMN_KERNELS(2)
NK_COLUMN_KERNELS(3)

}  // namespace nk::reduce
