// The Hopper kernels' constants were fitted to timings of their tilings, so as to lose the least time to
// wrong choices: the persistent kernel's on 82 shapes on an H100, and the clustered kernel's on 48 shapes on
// an H200. scripts/bench/matmul-sweep.ts takes such timings.
#include "cost.h"

#include <algorithm>
#include <cmath>

#include "clustered_tilings.h"

namespace nk::matmul {

namespace {

// Times are in microseconds.

/// Of device memory, in bytes a microsecond; and how much a byte of x or of the result counts beside a
/// weight's.
constexpr double kBandwidth = 4.28e6, kActivationShare = 1.87;

/// Two things that overlap take a little longer than the slower one.
double overlap(double first, double second) {
  return std::sqrt(std::sqrt(first * first * first * first + second * second * second * second));
}

double memory_time(const Problem& p) {
  const Output& o = p.output;
  const double weights = double(o.columns) * (1 + o.gated) * p.depth;
  const double activations = o.rows * (double(p.depth) + o.columns);
  return (weights + kActivationShare * activations) * p.batch_count() * p.element_bytes() / kBandwidth;
}

double persistent_time(const DeviceTraits& traits, const Problem& p, const Tiling& t, const Workload& work) {
  constexpr double kStart = 2.03, kClusterStart = 0.308, kFinishEachColumn = 0.00485;
  // Unlike the clustered kernel, this one neither prefetches its weights nor lets L2 drop them first.
  constexpr double kMemoryPenalty = 1.1;
  // A step's time grows with its columns, and with the share of the GPU that is busy, which lowers the clock.
  constexpr double kColumnRate = 511, kStepOverheadColumns = 43, kBusyPenalty = 0.152,
                   kMulticastGain = 0.0103;
  const double fill = double(work.tiles) / (traits.multiprocessors / t.splits), waves = std::ceil(fill);
  const bool multicasts = t.splits > 1;
  const double step = (t.columns + kStepOverheadColumns) / kColumnRate * (1 + kBusyPenalty * fill / waves) *
                      (1 - kMulticastGain * multicasts);
  return kStart + kClusterStart * multicasts +
         overlap(kMemoryPenalty * memory_time(p), waves * work.steps * step) +
         waves * t.columns * kFinishEachColumn;
}

double clustered_time(const DeviceTraits& traits, const Problem& p, const Tiling& t, const Workload& work) {
  // A block can start under the previous kernel only if there is room beside that one's.
  constexpr double kStart = 1.32, kExclusiveStart = 0.604, kCrowdedStart = 0.254, kNextWave = 2.75;
  constexpr double kPairedStart = 0.187, kFirstStepEachRow = 0.000842, kPartialPiece = 0.118;
  constexpr double kSplitting = 0.437, kEachSplit = 0.038, kFinishEachSum = 0.000124,
                   kReduceEachSum = 0.000101;
  // Blocks that may share a multiprocessor sometimes do.
  constexpr double kSharingPenalty = 0.259;
  // A multiprocessor is bound by the rows that it can take in, or by its sums.
  constexpr double kRowRate = 813, kSumRate = 50500, kStepOverhead = 0.0275, kMulticastGain = 0.0705;
  // A block is bound by the latency of its products, or of its loads.
  constexpr double kPanelLatency = 0.0979, kStepLatency = 0.0964, kLoadLatency = 0.749;

  const double fill = double(work.tiles) * t.splits / clustered::usable_multiprocessors(traits, t.splits);
  const int residents = t.exclusive ? 1 : 2, rows = std::min(t.rows, p.output.rows);
  const double waves = std::ceil(fill / residents);
  const double busiest =
      t.exclusive ? waves : std::max(std::ceil(fill), 1 + kSharingPenalty * std::min(fill, 1.0));
  const double panel = std::max((rows + t.columns) / kRowRate, t.rows * whole_pieces(t.columns) / kSumRate) *
                       (1 - kMulticastGain * t.paired);
  const double latency =
      std::max(t.panels * kPanelLatency + kStepLatency, kLoadLatency / clustered::most_stages(traits, t));
  const double multiplying = ceil_div(work.steps, t.splits) *
                             std::max(busiest * (t.panels * panel + kStepOverhead), waves * latency);
  const double start = kStart +
                       (t.exclusive ? kExclusiveStart
                        : fill > 1  ? kCrowdedStart
                                    : 0) +
                       kPairedStart * t.paired + kPartialPiece * (t.columns % kPieceRows != 0) +
                       kFirstStepEachRow * t.panels * (t.rows + t.columns);
  const double finish = (kSplitting + busiest * rows * t.columns * kReduceEachSum) * (t.splits > 1) +
                        kEachSplit * t.splits + busiest * rows * t.columns / t.splits * kFinishEachSum;
  return start + overlap(memory_time(p), multiplying) + finish + (waves - 1) * kNextWave;
}

/// For the mma and scalar kernels. These constants, and those of the dots kernel, are read off a few timings.
double portable_time(const DeviceTraits& traits, const Problem& p, const Tiling& t, const Workload& work) {
  constexpr double kStart = 3, kFinishEachSum = 1e-4, kMerge = 2, kMergeEachSplit = 0.1,
                   kMergeEachSum = 3.3e-6;
  const bool is_mma = t.family == Family::kMma;
  const double sums = t.rows * t.columns, blocks = work.tiles * t.splits;
  const double busiest = std::ceil(blocks / traits.multiprocessors);
  // A block alone on its multiprocessor also waits for its loads, which further blocks hide.
  const double step = is_mma ? 0.09 + sums / 35000 : 0.25 + sums / 12500, waiting = is_mma ? 0.06 : 0.45;
  const double multiplying = ceil_div(work.steps, t.splits) * (busiest * step + waiting);
  const double merging =
      t.splits > 1 ? kMerge + kMergeEachSplit * t.splits + blocks * sums * kMergeEachSum : 0;
  return kStart + overlap(memory_time(p), multiplying) + busiest * sums * kFinishEachSum + merging;
}

double dots_time(const DeviceTraits& traits, const Problem& p, const Tiling& t, const Workload& work) {
  constexpr double kStart = 3, kStep = 0.14, kStepEachRow = 0.018, kFinishSteps = 1.5, kLoadLatency = 0.7;
  const double busiest = std::ceil(double(work.tiles) / traits.multiprocessors);
  const double multiplying =
      (work.steps + kFinishSteps) * std::max(busiest * (kStep + kStepEachRow * t.rows), kLoadLatency);
  return kStart + overlap(memory_time(p), multiplying);
}

}  // namespace

double predict_time(const DeviceTraits& traits, const Problem& p, const Tiling& t, const Workload& work) {
  if (t.family == Family::kPersistent) return persistent_time(traits, p, t, work);
  if (t.family == Family::kClustered) return clustered_time(traits, p, t, work);
  if (t.family == Family::kDots) return dots_time(traits, p, t, work);
  return portable_time(traits, p, t, work);
}

}  // namespace nk::matmul
