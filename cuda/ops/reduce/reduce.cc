// Chooses how the GPU's threads share out a reduction, and launches it.
#include "reduce.h"

#include "folds.h"

namespace nk::reduce {

namespace {

// A line is not cut into slices that give a thread fewer loads than this.
constexpr int kLeastLoadsPerSlice = 16;

// Small teams have little to merge. On an H200, the sums of [349525, 384] take 69 µs with 16 loads and 82
// with 4.
constexpr int kLoadsPerLane = 16;

struct Kernels {
  const Kernel<Pass>&lines, &columns, &merge;
  size_t partial_bytes;
};

Variant variant_of(const Problem& problem) { return {.sizes = {kind_of(problem.dtype)}}; }

void launch(Gpu& gpu, const Kernel<Pass>& kernel, const Pass& pass) {
  gpu.launch(kernel, variant_of(pass.problem), {{pass.teams.blocks()}, pass.teams.threads()}, pass);
}

int vector_width(const Problem& problem) { return kVectorBytes / (problem.dtype.bits / 8); }

// Teams for `count` lines that are read `width` elements at a time, with slices enough for `blocks` blocks.
Teams teams_for(const Lines& lines, int64_t count, int width, int loads_per_lane, int64_t blocks) {
  const int64_t loads = ceil_div<int64_t>(lines.length, width);
  // Four lanes read 64 bytes together, which keeps short lines coalesced.
  const int64_t lanes =
      std::max(loads / loads_per_lane, std::min<int64_t>(loads, lines.are_interleaved() ? 1 : 4));
  Teams teams(count, lines.are_interleaved(), lanes, kMostThreads);
  teams.cut(lines.length, std::min(blocks / teams.blocks(), loads / (teams.lanes() * kLeastLoadsPerSlice)),
            teams.lanes() * width);
  return teams;
}

void fold(Gpu& gpu, const Problem& problem, const Kernels& kernels) {
  const Lines& lines = problem.lines;
  const int64_t count = lines.batch.count, multiprocessors = gpu.traits.multiprocessors;
  const bool columns =
      kind_of(problem.dtype) <= kFloat32 && lines.has_column_vectors(problem.x, vector_width(problem));
  const bool has_vectors = lines.steps.of[kInput] == 1 && kind_of(problem.dtype) != kInteger;
  // Columns have many partial results, so their blocks make one wave. Other blocks are small and many, so
  // that the last wave is short.
  Pass pass{problem, columns ? teams_for(lines, count / vector_width(problem), 1, 8, multiprocessors * 4)
                             : teams_for(lines, count, has_vectors ? vector_width(problem) : 1, kLoadsPerLane,
                                         multiprocessors * 32)};
  const auto& first = columns ? kernels.columns : kernels.lines;
  if (pass.teams.slices == 1) return launch(gpu, first, pass);

  const std::shared_ptr<void> partials = gpu.scratch(count * pass.teams.slices * kernels.partial_bytes);
  pass.partials = partials.get();
  launch(gpu, first, pass);
  pass.slices = pass.teams.slices;
  pass.slice_length = pass.teams.slice_length;
  pass.teams = Teams(count, false, pass.slices / 4, kMostThreads);
  launch(gpu, kernels.merge, pass);
}

template <template <typename> class Fold>
size_t partial_bytes(const Problem& problem) {
  return kind_of(problem.dtype) <= kFloat32 ? sizeof(Fold<float>) : sizeof(Fold<double>);
}

}  // namespace

void sum(Gpu* gpu, const DLTensor& out, const DLTensor& x, int dim, bool averages) {
  Problem problem{lines_of(x, dim, &out, nullptr, true), x.dtype, x.data, out.data};
  if (averages) problem.divisor = problem.lines.length;
  if (problem.lines.batch.count == 0) return;
  if (!gpu) return sum_on_cpu(problem);
  fold(*gpu, problem,
       {kernels::sum_lines, kernels::sum_columns, kernels::sum_merge, partial_bytes<Total>(problem)});
}

void extreme(Gpu* gpu, const DLTensor* values, const DLTensor* indices, const DLTensor& x, int dim,
             bool largest) {
  const Problem problem{.lines = lines_of(x, dim, values, indices, true),
                        .dtype = x.dtype,
                        .x = x.data,
                        .out = values ? values->data : nullptr,
                        .indices = indices ? static_cast<int64_t*>(indices->data) : nullptr,
                        .largest = largest};
  if (problem.lines.batch.count == 0) return;
  if (!gpu) return extreme_on_cpu(problem);
  fold(*gpu, problem,
       {kernels::extreme_lines, kernels::extreme_columns, kernels::extreme_merge,
        partial_bytes<Best>(problem)});
}

void cumsum(Gpu* gpu, const DLTensor& out, const DLTensor& x, int dim) {
  const Problem problem{lines_of(x, dim, &out, nullptr), x.dtype, x.data, out.data};
  const Lines& lines = problem.lines;
  if (lines.batch.count == 0 || lines.length == 0) return;
  if (!gpu) return cumsum_on_cpu(problem);
  // Slices cost a second reading of the input, so there are only enough of them to fill the GPU once.
  Pass pass{problem,
            teams_for(lines, lines.batch.count, vector_width(problem), 4, gpu->traits.multiprocessors * 4)};
  std::shared_ptr<void> partials;
  if (pass.teams.slices > 1) {
    partials = gpu->scratch(lines.batch.count * pass.teams.slices * partial_bytes<Total>(problem));
    pass.partials = partials.get();
    launch(*gpu, kernels::sum_lines, pass);
  }
  launch(*gpu, kernels::cumsum, pass);
}

}  // namespace nk::reduce
