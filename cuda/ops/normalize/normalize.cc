// Cuts lines into slices that fit in shared memory, and launches the kernels of this folder.
#include "normalize.h"

#include "statistics.h"

namespace nk::normalize {

namespace {

constexpr int kMostClusterBlocks = 8;
constexpr int64_t kSliceBytes = 32 << 10;
// For rows that then need a cluster of two blocks at most. On an H100, a softmax of [2560, 50257] takes 187
// µs with these slices, and 218 with the others.
constexpr int64_t kLargeSliceBytes = 52 << 10;
// The most that reductions and a cluster's statistics take.
constexpr int kMostExchangeBytes =
    kMostThreads * sizeof(double) + kWarpSize * kMostClusterBlocks * sizeof(Statistics<double>);

// How many positions a line takes. One that starts between two vectors has unused ones at its start.
int64_t padded_length(const Problem& problem, int width) {
  const auto& [batch, length, steps] = problem.lines;
  int64_t starts = reinterpret_cast<uintptr_t>(problem.x) / (problem.dtype.bits / 8);
  for (int i = 0; i < batch.rank; ++i) starts |= batch.strides[i].of[kInput];
  return length + (steps.of[kInput] == 1 && starts % width != 0 ? width - 1 : 0);
}

// Gives false, having done nothing, unless the kernel of rows.cu suits the problem.
bool normalize_rows(Gpu& gpu, const Problem& problem) {
  const auto& [batch, length, steps] = problem.lines;
  const Kind kind = kind_of(problem.dtype);
  if (is_softmax(problem.method) || problem.method == kL1Norm || kind > kFloat32) return false;
  int64_t multiples = length, addresses = 0;
  for (int i = 0; i < batch.rank; ++i) multiples |= batch.strides[i].of[kInput];
  for (const void* data : {problem.x, problem.weight, problem.bias})
    addresses |= reinterpret_cast<uintptr_t>(data);
  if (steps.of[kInput] != 1 || multiples % kRunLength != 0 || addresses % kVectorBytes != 0) return false;

  const int64_t runs = length / kRunLength, warps = ceil_div<int64_t>(runs, kWarpSize);
  const bool are_few = runs <= kMostRowThreads && batch.count * warps <= gpu.traits.multiprocessors * 16;
  const int each = are_few ? 1 : most_runs(kind);
  const int64_t threads = ceil_div<int64_t>(warps, each) * kWarpSize;
  // Many short rows are faster where they share a warp.
  if (threads > kMostRowThreads || batch.count > INT32_MAX || (!are_few && runs < each * kWarpSize))
    return false;
  gpu.launch(kernels::norm_rows, {.sizes = {kind, each}}, {{batch.count}, int(threads)}, problem);
  return true;
}

// Gives false, having done nothing, unless the kernel of columns.cu suits the problem.
bool normalize_columns(Gpu& gpu, const Problem& problem) {
  constexpr int kLeastLength = 128, kMostAcross = kMostStripColumns / 8;
  const Lines& lines = problem.lines;
  const Kind kind = kind_of(problem.dtype);
  const int width = kVectorBytes / (problem.dtype.bits / 8), multiprocessors = gpu.traits.multiprocessors;
  if (!is_softmax(problem.method) || kind > kFloat32 || lines.length < kLeastLength ||
      !lines.has_column_vectors(problem.x, width))
    return false;

  // The driver keeps 1 KiB of shared memory for each block.
  const int room = gpu.traits.shared_bytes_per_multiprocessor / kColumnBlocks - 1024 - kColumnStatisticsBytes;
  const int most_each = room / (kColumnThreads * kVectorBytes);
  const int64_t vectors = lines.batch.count / width;
  int across = std::bit_ceil<uint32_t>(std::min<int64_t>(vectors, kMostAcross));
  const auto slices_for = [&](int each) {
    return ceil_div<int64_t>(lines.length * across, kColumnThreads * each);
  };
  // Strips narrow until each takes a third of the GPU at most, but no further than a 32-byte sector.
  while (across > 2 && slices_for(most_each) > multiprocessors) across /= 2;
  const int64_t slices = slices_for(most_each), strips = ceil_div<int64_t>(vectors, across);
  if (slices > std::min(kColumnBlocks * multiprocessors, kMostStripSlices)) return false;

  ColumnPass pass{problem, across, int(ceil_div(slices_for(1), slices)), int(slices), strips};
  std::shared_ptr<void> exchange;
  if (slices > 1) {
    const size_t bytes = strips * (slices + 1) * across * width * sizeof(uint64_t);
    exchange = gpu.scratch(bytes);
    gpu.zero(exchange.get(), bytes);
    pass.exchange = static_cast<uint64_t*>(exchange.get());
  }
  gpu.launch(kernels::softmax_columns, {.sizes = {kind}},
             {.blocks = {std::min(strips, kColumnBlocks * multiprocessors / slices) * slices},
              .threads = kColumnThreads,
              .shared_bytes = kColumnStatisticsBytes + pass.vectors_each * kColumnThreads * kVectorBytes,
              .cooperative = slices > 1},
             pass);
  return true;
}

// The choice of kernel sets the order of the sums, so it ignores the layout of `out`.
void normalize_on_gpu(Gpu& gpu, const Problem& problem) {
  if (normalize_rows(gpu, problem) || normalize_columns(gpu, problem)) return;
  const DeviceTraits& traits = gpu.traits;
  const int64_t count = problem.lines.batch.count;
  const bool interleaved = problem.lines.are_interleaved();
  const int width = kVectorBytes / (problem.dtype.bits / 8);
  const int64_t length = padded_length(problem, width), vectors = ceil_div<int64_t>(length, width);

  // Two blocks at least must fit on a multiprocessor, so that one loads while another computes and stores.
  const int64_t most_bytes = std::min(traits.shared_bytes_per_block,
                                      std::max(traits.shared_bytes_per_multiprocessor / 2 - 1024, 48 << 10)) -
                             kMostExchangeBytes;
  const int64_t bytes = vectors * kVectorBytes * Teams(count, interleaved, 1, kMostThreads).interleave();
  const int most_together = traits.architecture.is_hopper() ? kMostClusterBlocks : 1;
  // A slice's size is rounded up to a vector for each thread.
  const bool fits = ceil_div<int64_t>(bytes, most_together) + kMostThreads * kVectorBytes <= most_bytes;
  // With few lines, latency matters more than the cost of a team's reductions, so more threads take part.
  const bool fills_gpu = count * vectors >= int64_t{traits.multiprocessors} * 4096;
  const bool many_rows = fills_gpu && !interleaved;
  const bool has_large_slices = fits && many_rows && bytes <= 2 * kLargeSliceBytes;
  const int64_t wanted = ceil_div(bytes, has_large_slices ? kLargeSliceBytes : kSliceBytes);
  const int64_t slices = fits ? std::min<int64_t>(wanted, most_together) : wanted;

  const int vectors_per_lane = !fills_gpu ? 2 : many_rows && !is_softmax(problem.method) ? 4 : 8;
  const int64_t lanes = std::max(ceil_div(vectors, slices * vectors_per_lane), std::min<int64_t>(vectors, 4));
  // Registers limit how many of the largest blocks run at once: a softmax of [1024, 151936] takes 306 µs with
  // them on an H100, and 231 with these.
  Pass pass{problem, Teams(count, interleaved, lanes, many_rows ? kMostThreads / 2 : kMostThreads)};
  Teams& teams = pass.teams;
  teams.cut(length, slices, 8 * width);
  pass.slices = teams.slices;
  const int cluster = fits ? teams.slices : 1;
  const int team_bytes = teams.threads() / kWarpSize * sizeof(double) + cluster * sizeof(Statistics<double>);
  pass.exchange_bytes = ceil_div(teams.interleave() * team_bytes, 128) * 128;
  const int slots = ceil_div<int64_t>(std::min<int64_t>(teams.slice_length / width, vectors), teams.lanes());

  const Kind kind = kind_of(problem.dtype);
  auto launch = [&](Phase phase) {
    Pass current = pass;
    current.phase = phase;
    if (phase == kMerge) current.teams.slices = 1;
    const LaunchShape shape{.blocks = {current.teams.blocks()},
                            .threads = teams.threads(),
                            .shared_bytes = pass.exchange_bytes + slots * teams.threads() * kVectorBytes,
                            .cluster = cluster};
    gpu.launch(is_softmax(problem.method) ? kernels::softmax : kernels::norm, {.sizes = {kind}}, shape,
               current);
  };
  if (teams.slices == cluster) return launch(kWhole);
  const std::shared_ptr<void> statistics =
      gpu.scratch(count * (teams.slices + 1) * sizeof(Statistics<double>));
  pass.statistics = statistics.get();
  for (Phase phase : {kMeasure, kMerge, kApply}) launch(phase);
}

}  // namespace

void normalize(Gpu* gpu, Method method, const DLTensor& out, const DLTensor& x, int dim,
               const DLTensor* weight, const DLTensor* bias, double epsilon) {
  const Problem problem{.method = method,
                        .lines = lines_of(x, dim, &out, nullptr),
                        .dtype = x.dtype,
                        .weight_dtype = weight ? weight->dtype : x.dtype,
                        .out_dtype = out.dtype,
                        .x = x.data,
                        .weight = weight ? weight->data : nullptr,
                        .bias = bias ? bias->data : nullptr,
                        .out = out.data,
                        .epsilon = epsilon};
  if (problem.lines.batch.count == 0 || problem.lines.length == 0) return;
  gpu ? normalize_on_gpu(*gpu, problem) : normalize_on_cpu(problem);
}

}  // namespace nk::normalize
