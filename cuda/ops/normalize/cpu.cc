// Softmax and norms on the CPU. A line that fits in a buffer is read once, and a longer one twice.
#include <vector>

#include "cpu/numeric.h"
#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "lines/buffers.h"
#include "statistics.h"

namespace nk::normalize {

namespace {

constexpr int kSliceLength = 2 * kBufferLength;

float exponential(float x) { return cpu::power_of_two(x * kLog2E); }
double exponential(double x) { return std::exp(x); }

template <typename Number>
class Slice {
 public:
  Slice(const Problem& problem, int64_t line, int64_t slice)
      : problem_(problem),
        line_(problem.lines.batch.offsets(line)),
        start_(slice * kSliceLength),
        size_(size_of(problem, slice)) {
    read_from(values_, problem.x, problem.dtype, line_.of[kInput], problem.lines.steps.of[kInput]);
  }

  static int size_of(const Problem& problem, int64_t slice) {
    return std::min<int64_t>(kSliceLength, problem.lines.length - slice * kSliceLength);
  }

  Statistics<Number> measure() {
    const Method method = problem_.method;
    const Number center = is_softmax(method)     ? max_of(values_, size_, kLowestCenter<Number>)
                          : method == kLayerNorm ? sum_of(values_, size_) / size_
                                                 : 0;
    if (is_softmax(method))
      set(terms_, [=](Number x, Number) { return exponential(x - center); });
    else if (method == kL1Norm)
      set(terms_, [](Number x, Number) { return std::abs(x); });
    else
      set(terms_, [=](Number x, Number) { return (x - center) * (x - center); });
    return {center, sum_of(terms_, size_)};
  }

  /// `is_measured` says that `statistics` are this slice's own, so that the exponentials are already known.
  void apply(Statistics<Number> statistics, bool is_measured) {
    const Number center = statistics.center, factor = statistics.factor(problem_);
    if (problem_.method == kSoftmax) {
      if (!is_measured) set(terms_, [=](Number x, Number) { return exponential(x - center); });
      set(values_, [=](Number, Number term) { return term * factor; });
    } else if (problem_.method == kLogSoftmax) {
      set(values_, [=](Number x, Number) { return x - center + factor; });
    } else {
      set(values_, [=](Number x, Number) { return (x - center) * factor; });
    }
    if (problem_.weight) {
      read_from(terms_, problem_.weight, problem_.weight_dtype, 0, 1);
      set(values_, [](Number x, Number weight) { return x * weight; });
    }
    if (problem_.bias) {
      read_from(terms_, problem_.bias, problem_.weight_dtype, 0, 1);
      set(values_, [](Number x, Number bias) { return x + bias; });
    }
    const int64_t step = problem_.lines.steps.of[kOutput];
    write(values_, {.data = problem_.out, .dtype = problem_.out_dtype}, line_.of[kOutput] + start_ * step,
          step, size_);
  }

 private:
  void read_from(Number* buffer, const void* data, DLDataType dtype, int64_t offset, int64_t step) const {
    read(buffer, {.data = const_cast<void*>(data), .dtype = dtype}, offset + start_ * step, step, size_);
  }

  /// Sets each element of one of the two buffers to `compute(value, term)`.
  template <typename Compute>
  void set(Number* target, Compute compute) {
    cpu::with_vectors([=, values = values_, terms = terms_, size = size_]<int> {
      const Compute local = compute;
#pragma GCC ivdep
      for (int i = 0; i < size; ++i) target[i] = local(values[i], terms[i]);
    });
  }

  const Problem& problem_;
  const Offsets<3> line_;
  const int64_t start_;
  const int size_;
  Number values_[kSliceLength], terms_[kSliceLength];
};

template <typename Number>
Statistics<Number> merge(const Problem& problem, const Statistics<Number>* slices, int64_t count) {
  const bool softmax = is_softmax(problem.method);
  double center = softmax ? kLowestCenter<Number> : 0, spread = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double own = slices[i].center;
    center = softmax ? std::max(center, own)
                     : center + own * Slice<Number>::size_of(problem, i) / problem.lines.length;
  }
  for (int64_t i = 0; i < count; ++i)
    spread += slices[i].spread_around(center, Slice<Number>::size_of(problem, i), problem.method);
  return {static_cast<Number>(center), static_cast<Number>(spread)};
}

template <typename Number>
void normalize_all(const Problem& problem) {
  const int64_t count = problem.lines.batch.count,
                slices = ceil_div<int64_t>(problem.lines.length, kSliceLength);
  auto for_each_slice = [&](auto use) {
    const int64_t grain = grain_for(2 * Slice<Number>::size_of(problem, 0));
    cpu::parallel_for(count * slices, grain, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task)
        use(Slice<Number>(problem, task / slices, task % slices), task);
    });
  };
  if (slices == 1)
    return for_each_slice([](Slice<Number>&& slice, int64_t) { slice.apply(slice.measure(), true); });

  std::vector<Statistics<Number>> parts(count * slices), wholes(count);
  for_each_slice([&](Slice<Number>&& slice, int64_t task) { parts[task] = slice.measure(); });
  for (int64_t line = 0; line < count; ++line) wholes[line] = merge(problem, &parts[line * slices], slices);
  for_each_slice([&](Slice<Number>&& slice, int64_t task) { slice.apply(wholes[task / slices], false); });
}

}  // namespace

void normalize_on_cpu(const Problem& problem) {
  kind_of(problem.dtype) == kFloat64 ? normalize_all<double>(problem) : normalize_all<float>(problem);
}

}  // namespace nk::normalize
