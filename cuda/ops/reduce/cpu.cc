// Reductions and cumulative sums on the CPU. How lines are cut into slices does not depend on the number of
// cores, so neither do the results.
#include <cmath>
#include <vector>

#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "folds.h"
#include "lines/buffers.h"

namespace nk::reduce {

namespace {

constexpr int kSliceLength = 32 * kBufferLength;
// Interleaved lines are folded up to `kColumns` at a time, in slices of `kRows`.
constexpr int kColumns = 512, kRows = 256;

DLTensor input_of(const Problem& problem) {
  return {.data = const_cast<void*>(problem.x), .dtype = problem.dtype};
}
DLTensor output_of(const Problem& problem) { return {.data = problem.out, .dtype = problem.dtype}; }

// Long sums of floats are kept in double, which rounds less.
template <typename Number>
using Wide = std::conditional_t<std::is_integral_v<Number>, Number, double>;

template <typename Number>
void add_buffer(Total<Number>& total, const Problem&, Number* buffer, int count, int) {
  total.add(sum_of(buffer, count), 0);
}

template <typename Number>
void add_buffer(Best<Number>& best, const Problem& problem, Number* buffer, int count, int start) {
  int not_numbers = 0;
  cpu::with_vectors([&not_numbers, buffer, count, &problem]<int> {
    int found = 0;
    for (int i = 0; i < count; ++i) {
      buffer[i] = Best<Number>::prepare(buffer[i], problem);
      found |= std::isnan(buffer[i]);
    }
    not_numbers = found;
  });
  const Number largest = max_of(buffer, count, Best<Number>::kLeast);
  // In a long line few buffers hold a new maximum, and only those are searched for its position.
  if (!not_numbers && !Best<Number>::beats(largest, best.value)) return;
  const Number* first = not_numbers
                            ? std::find_if(buffer, buffer + count, [](Number x) { return std::isnan(x); })
                            : std::find(buffer, buffer + count, largest);
  best.add(*first, start + (first - buffer));
}

template <typename Number>
void finish(const Problem& problem, int64_t line, const Total<Number>* slices, int64_t count, int) {
  Wide<Number> total = 0;
  for (int64_t i = 0; i < count; ++i) total = plus<Wide<Number>>(total, slices[i].value);
  const Number result = total / problem.divisor;
  write(&result, output_of(problem), problem.lines.batch.offsets(line).of[kOutput], 0, 1);
}

template <typename Number>
void finish(const Problem& problem, int64_t line, const Best<Number>* slices, int64_t count,
            int slice_length) {
  int64_t winner = 0;
  for (int64_t i = 1; i < count; ++i) {
    if (Best<Number>::beats(slices[i].value, slices[winner].value)) winner = i;
  }
  write_extreme(problem, problem.lines.batch.offsets(line), winner * slice_length + slices[winner].position);
}

template <template <typename> class Fold, typename Number>
Fold<Number> fold_line(const Problem& problem, int64_t line, int64_t start, int size) {
  const int64_t step = problem.lines.steps.of[kInput], origin = problem.lines.batch.offsets(line).of[kInput];
  Fold<Number> fold;
  Number buffer[kBufferLength];
  for (int done = 0; done < size; done += kBufferLength) {
    const int count = std::min(kBufferLength, size - done);
    read(buffer, input_of(problem), origin + (start + done) * step, step, count);
    add_buffer(fold, problem, buffer, count, done);
  }
  return fold;
}

// Folds `width` neighbouring lines together, so that memory is read in order.
template <template <typename> class Fold, typename Number>
void fold_columns(const Problem& problem, int64_t line, int width, int64_t start, int size,
                  Fold<Number>* folds) {
  const auto& [batch, length, steps] = problem.lines;
  const int64_t origin = batch.offsets(line).of[kInput];
  std::fill_n(folds, width, Fold<Number>{});
  Number buffer[kColumns];
  for (int row = 0; row < size; ++row) {
    read(buffer, input_of(problem), origin + (start + row) * steps.of[kInput], batch.strides[0].of[kInput],
         width);
    cpu::with_vectors([folds, width, row, &buffer, &problem]<int> {
      for (int i = 0; i < width; ++i) folds[i].add(Fold<Number>::prepare(buffer[i], problem), row);
    });
  }
}

template <template <typename> class Fold, typename Number>
void fold_all(const Problem& problem) {
  const Lines& lines = problem.lines;
  const bool columns = lines.are_interleaved() && lines.batch.shape[0] >= 8;
  // A group is the lines that are folded together. It stays within the batch's innermost dimension.
  const int64_t inner = lines.batch.shape[0], most = columns ? std::min<int64_t>(kColumns, inner) : 1;
  const int64_t inner_groups = ceil_div(inner, most), groups = lines.batch.count / inner * inner_groups;
  const int64_t slice_length = columns ? kRows : kSliceLength;
  const int64_t slices = std::max<int64_t>(ceil_div(lines.length, slice_length), 1);
  std::vector<Fold<Number>> partials(slices > 1 ? lines.batch.count * slices : 0);

  const int64_t grain = grain_for(most * std::min(lines.length, slice_length));
  cpu::parallel_for(groups * slices, grain, [&](int64_t begin, int64_t end) {
    Fold<Number> folds[kColumns];
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task % groups, slice = task / groups, start = slice * slice_length;
      const int64_t column = group % inner_groups * most, line = group / inner_groups * inner + column;
      const int width = std::min(most, inner - column), size = std::min(slice_length, lines.length - start);
      if (columns)
        fold_columns<Fold, Number>(problem, line, width, start, size, folds);
      else
        folds[0] = fold_line<Fold, Number>(problem, line, start, size);
      for (int i = 0; i < width; ++i) {
        if (slices > 1)
          partials[(line + i) * slices + slice] = folds[i];
        else
          finish(problem, line + i, &folds[i], 1, slice_length);
      }
    }
  });
  if (slices == 1) return;
  cpu::parallel_for(lines.batch.count, grain_for(slices), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line)
      finish(problem, line, &partials[line * slices], slices, slice_length);
  });
}

// Gives `carry` plus the slice's sum and, if it `writes`, stores the running sums on the way.
template <typename Number>
Wide<Number> scan_slice(const Problem& problem, int64_t line, int64_t slice, Wide<Number> carry,
                        bool writes) {
  const auto& [batch, length, steps] = problem.lines;
  const Offsets<3> origin = batch.offsets(line);
  const int64_t end = std::min(length, (slice + 1) * kSliceLength);
  Number buffer[kBufferLength];
  for (int64_t at = slice * kSliceLength; at < end; at += kBufferLength) {
    const int count = std::min<int64_t>(kBufferLength, end - at);
    read(buffer, input_of(problem), origin.of[kInput] + at * steps.of[kInput], steps.of[kInput], count);
    for (int i = 0; i < count; ++i) buffer[i] = carry = plus<Wide<Number>>(carry, buffer[i]);
    if (writes)
      write(buffer, output_of(problem), origin.of[kOutput] + at * steps.of[kOutput], steps.of[kOutput],
            count);
  }
  return carry;
}

template <typename Number>
void scan_all(const Problem& problem) {
  const int64_t count = problem.lines.batch.count, length = problem.lines.length;
  const int64_t slices = ceil_div<int64_t>(length, kSliceLength), grain = grain_for(length);
  // The sum of each slice and all before it in its line.
  std::vector<Wide<Number>> totals(slices > 1 ? count * slices : 0);
  cpu::parallel_for(totals.size(), 1, [&](int64_t task, int64_t) {
    totals[task] = scan_slice<Number>(problem, task / slices, task % slices, 0, false);
  });
  for (size_t task = 0; task < totals.size(); ++task) {
    if (task % slices > 0) totals[task] = plus(totals[task - 1], totals[task]);
  }
  cpu::parallel_for(count * slices, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task)
      scan_slice<Number>(problem, task / slices, task % slices, task % slices > 0 ? totals[task - 1] : 0,
                         true);
  });
}

}  // namespace

void sum_on_cpu(const Problem& problem) {
  with_computed_type(problem.dtype, [&]<typename Number>(Number) { fold_all<Total, Number>(problem); });
}

void extreme_on_cpu(const Problem& problem) {
  with_computed_type(problem.dtype, [&]<typename Number>(Number) { fold_all<Best, Number>(problem); });
}

void cumsum_on_cpu(const Problem& problem) {
  with_computed_type(problem.dtype, [&]<typename Number>(Number) { scan_all<Number>(problem); });
}

}  // namespace nk::reduce
