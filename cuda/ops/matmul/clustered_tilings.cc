#include "clustered_tilings.h"

#include <set>

namespace nk::matmul::clustered {

namespace {

/// Steps of several panels spare the loaders work, which only small steps need.
constexpr int kMostDeepStepBytes = 48000;

int shared_room(const DeviceTraits& traits, const Tiling& t) {
  // The driver keeps some of a multiprocessor's shared memory for each block.
  constexpr int kReservedBytes = 1024;
  return t.exclusive ? traits.shared_bytes_per_block
                     : traits.shared_bytes_per_multiprocessor / 2 - kReservedBytes;
}

/// How far wgmma reads past a stage, since it takes whole pieces of weights.
int overrun_bytes(const Tiling& t) {
  return std::max(whole_pieces(t.columns) - t.columns - t.rows * t.panels, 0) * kPanelRowBytes;
}

int step_bytes(const Tiling& t) { return t.panels * stage_bytes(t.rows, t.columns); }

int most_columns(int rows, bool exclusive) {
  if (rows > kShortRows) return exclusive ? kMaxTallColumns : 0;
  return exclusive ? kMaxColumns : kMaxSharingColumns;
}

/// Heights that cut the rows into equal tiles, with little padding.
std::set<int> heights(const Plan& plan) {
  if (plan.x.transposed) return {kPieceRows, 2 * kPieceRows};
  const int rows = plan.problem.output.rows, fewest = ceil_div(rows, kTallRows);
  std::set<int> found;
  for (int tiles : {fewest, ceil_div(rows, kShortRows), 2, 4, 8}) {
    const int height = ceil_div(rows, tiles), unit = row_unit(height);
    if (tiles == fewest || (tiles > fewest && height >= 32)) found.insert(ceil_div(height, unit) * unit);
  }
  return found;
}

/// Widths with which the blocks just fill a whole number of waves, and those of whole pieces.
std::set<int> widths(const Problem& p, int rows, int64_t blocks_down, int multiprocessors) {
  const int64_t columns = int64_t{p.output.columns} << p.output.gated;
  std::set<int> found{kPieceRows, 2 * kPieceRows};
  for (bool exclusive : {false, true}) {
    const int64_t most = most_columns(rows, exclusive);
    if (most == 0) continue;
    const int64_t fewest = ceil_div<int64_t>(blocks_down * ceil_div(columns, most), multiprocessors);
    for (int64_t waves : {fewest, fewest + 1}) {
      const int64_t width = ceil_div(columns, waves * multiprocessors / blocks_down);
      for (int64_t unit : {kTileUnit, 2 * kTileUnit})
        found.insert(std::max<int64_t>(ceil_div(width, unit) * unit, 16));
    }
  }
  return found;
}

}  // namespace

int most_stages(const DeviceTraits& traits, const Tiling& t) {
  return std::min(kMaxStages, (shared_room(traits, t) - kBarrierBytes - overrun_bytes(t)) / step_bytes(t));
}

int shared_bytes(const DeviceTraits& traits, const Tiling& t, int stages) {
  if (t.exclusive) return shared_room(traits, t);
  return kBarrierBytes +
         std::max(stages * step_bytes(t) + overrun_bytes(t), sums_bytes(t.rows, whole_pieces(t.columns)));
}

bool can_run(const DeviceTraits& traits, const Plan& plan, const Tiling& t) {
  const Problem& p = plan.problem;
  if (t.columns > most_columns(t.rows, t.exclusive) || most_stages(traits, t) < 2) return false;
  // TMA loads a transposed factor as one or two whole pieces.
  const auto has_pieces = [](int size) { return size == kPieceRows || size == 2 * kPieceRows; };
  if (plan.x.transposed && !has_pieces(t.rows)) return false;
  if (plan.weight.transposed && (t.paired || !has_pieces(t.columns))) return false;
  if (t.paired && (t.splits > 1 || ceil_div(p.output.rows, t.rows) % 2 != 0)) return false;
  if (t.panels > 1 &&
      (p.depth % kStepDepth != 0 || p.batches.inner > 1 || plan.x.transposed || plan.weight.transposed))
    return false;
  // Weights that arrive in two boxes lie together only if each box is one plain panel.
  const int box_unit = t.panels > 1 || plan.weight.transposed ? kPieceRows : kTileUnit;
  return t.columns % (t.paired || p.output.gated ? 2 * box_unit : kTileUnit) == 0;
}

std::vector<Tiling> candidates(const DeviceTraits& traits, const Plan& plan) {
  const Problem& p = plan.problem;
  std::vector<Tiling> found;
  for (int rows : heights(plan)) {
    for (int splits : {1, 2, 3, 4, 6, kMaxCluster}) {
      const int64_t blocks_down = p.batch_count() * ceil_div(p.output.rows, rows) * splits;
      if (splits > 1 && blocks_down > traits.multiprocessors) break;
      for (int columns : widths(p, rows, blocks_down, usable_multiprocessors(traits, splits))) {
        const int64_t blocks =
            blocks_down * ceil_div(p.output.columns, std::max(columns >> p.output.gated, 1));
        if (splits > 1 && blocks > 2 * traits.multiprocessors) continue;
        for (int panels : {1, 2, 4}) {
          for (bool exclusive : {false, true}) {
            for (bool paired : {false, true}) {
              const Tiling t{Family::kClustered, rows, columns, splits, exclusive, paired, panels};
              if (panels == 1 || (step_bytes(t) <= kMostDeepStepBytes && most_stages(traits, t) > 2))
                found.push_back(t);
            }
          }
        }
      }
    }
  }
  return found;
}

}  // namespace nk::matmul::clustered
