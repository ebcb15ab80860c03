// Chooses a kernel and a tiling from the problem's sizes and the device's.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "params.h"

namespace nk::attention {
namespace {

/// Scratch starts with the tile counter.
constexpr size_t kCounterBytes = 16;

/// The range of `Params::box_keys`.
constexpr int kLeastBoxKeys = 16, kMostBoxKeys = 64;

int64_t output_rows(const Problem& p) { return int64_t{p.q_offsets ? 1 : p.batch} * p.q_rows * p.heads; }

/// The number of tiles in a unit. Packed sequences count as one long sequence, plus a spare tile for each.
int64_t tile_slots(const Problem& p, const Plan& plan) {
  const int64_t rows = int64_t{p.q_rows} * plan.packed_heads;
  return p.q_offsets ? rows / plan.tile_rows + p.batch : ceil_div<int64_t>(rows, plan.tile_rows);
}

int64_t unit_count(const Problem& p, const Plan& plan) {
  return int64_t{p.q_offsets ? 1 : p.batch} * (p.heads / plan.packed_heads);
}

int64_t tile_count(const Problem& p, const Plan& plan) {
  return tile_slots(p, plan) * unit_count(p, plan) * plan.splits;
}

int typical_queries(const Problem& p) { return p.q_offsets ? ceil_div(p.q_rows, p.batch) : p.q_rows; }
int typical_keys(const Problem& p) { return p.kv_offsets ? ceil_div(p.kv_rows, p.batch) : p.kv_rows; }

/// The most keys that a tile visits, and their mean.
struct KeyCounts {
  int longest, mean;
};

KeyCounts visited_keys(const Problem& p, const Plan& plan) {
  const int keys = typical_keys(p), queries = typical_queries(p);
  const int positions = std::min(ceil_div(plan.tile_rows, plan.packed_heads), queries);
  const int longest = std::min(keys, p.window_left + p.window_right + positions);
  const int shortest = std::clamp(keys - queries + p.window_right + positions, 0, longest);
  const double rising = std::min(1.0, double(longest - shortest) / std::max(queries - positions, 1));
  return {longest, longest - int(rising * (longest - shortest) / 2)};
}

bool lengths_vary(const Problem& p) { return p.q_offsets || p.kv_lengths || p.mask.data; }

/// The number of KV splits that brings the tile count up to `wanted`, with at least `min_split_keys` keys in
/// each split.
int splits_to_fill(const Problem& p, Plan plan, int wanted) {
  plan.splits = 1;
  const int64_t most = std::min(ceil_div(visited_keys(p, plan).longest, plan.min_split_keys), kMaxSplits);
  return int(std::max<int64_t>(1, std::min(wanted / tile_count(p, plan), most)));
}

/// One way to run the Hopper kernel, with the cycles that an H100 takes for a step and for a change of tile.
struct HopperMode {
  int size, groups;
  double step_cycles, tile_cycles;
};

constexpr HopperMode kHopperModes[] = {{64, 4, 1700, 3700},  {64, 3, 2450, 3000},  {64, 2, 1950, 2600},
                                       {64, 1, 1400, 1800},  {128, 2, 2450, 3500}, {128, 1, 1750, 2400},
                                       {256, 2, 2650, 4000}, {256, 1, 1600, 3000}};

double hopper_cycles(const Problem& p, const Plan& plan, const HopperMode& mode, const DeviceTraits& device) {
  constexpr double kMergeCycles = 8000, kMergeBytesPerCycle = 1000;
  const int keys = hopper_step_keys(mode.size, mode.groups);
  // Each step that crosses the causal diagonal needs masking, which is costed as a fraction of a change of
  // tile.
  const double diagonal_steps =
      p.window_right < typical_queries(p) ? double(plan.tile_rows / plan.packed_heads) / keys : 0;
  const double tile_cycles = mode.tile_cycles * (1 + 0.4 * diagonal_steps);

  const KeyCounts counts = visited_keys(p, plan);
  const double rounds = double(tile_count(p, plan)) / device.multiprocessors;
  const double longest = ceil_div(counts.longest, keys * plan.splits) * mode.step_cycles + tile_cycles;
  const double mean = (double(counts.mean) / (keys * plan.splits) + 0.25) * mode.step_cycles + tile_cycles;
  const double cycles =
      counts.mean == counts.longest ? std::ceil(rounds) * longest : std::max(rounds * mean, longest);
  if (plan.splits == 1) return cycles;
  return cycles + kMergeCycles + 8.0 * plan.splits * output_rows(p) * p.head_size / kMergeBytesPerCycle;
}

/// On Hopper the packed heads must be a power of two, so that they divide the 64 rows of a TMA box. A block
/// mask differs by head, so it rules out packing.
int prefill_packed_heads(const Problem& p) {
  const int group = p.heads / p.kv_heads;
  return p.mask.data ? 1 : std::min(group & -group, kWgmmaRows);
}

Plan plan_hopper(const Problem& p, const DeviceTraits& device) {
  const int size = padded_head_size(p.head_size);
  Plan best{};
  double best_cycles = INFINITY;
  for (const HopperMode& mode : kHopperModes) {
    const int rows = mode.groups * kWgmmaRows;
    if (mode.size != size || (p.mask.data && rows > kMaskGranule)) continue;
    Plan plan{.path = Path::kHopper,
              .packed_heads = prefill_packed_heads(p),
              .tile_rows = rows,
              .splits = 1,
              .min_split_keys = 256};
    for (const int splits : {1, splits_to_fill(p, plan, device.multiprocessors)}) {
      plan.splits = splits;
      const double cycles = hopper_cycles(p, plan, mode, device);
      if (cycles < best_cycles) best = plan, best_cycles = cycles;
    }
  }
  return best;
}

bool draws_tiles(const Problem& p, const Plan& plan, const DeviceTraits& device) {
  const KeyCounts counts = visited_keys(p, plan);
  const int64_t rounds = ceil_div<int64_t>(tile_count(p, plan), device.multiprocessors);
  // One sequence's tiles come in the order of their cost, whatever its length.
  const bool is_sorted = !lengths_vary(p) || (p.batch == 1 && !p.mask.data);
  return is_sorted ? counts.mean != counts.longest && rounds > 2 : rounds > 1;
}

/// TMA reads pages in whole boxes, which needs a causal mask, and a window too wide for one box to be cut at
/// both ends. V's tensor map starts a box early, and TMA faults if that address is not mapped, even though no
/// load is from there. So each page must hold its keys and then its values.
bool pages_fit_tma(const Problem& p) {
  const int64_t keys_before = p.v.data - p.k.data;
  return p.pages.page_size % kLeastBoxKeys == 0 && p.pages.page_count > 0 && !p.int8_rows && !p.mask.data &&
         p.window_right == 0 && p.window_left >= kMostBoxKeys && keys_before < p.k.batch_stride &&
         keys_before >= std::min(p.pages.page_size, kMostBoxKeys) * p.v.row_stride;
}

/// TMA cannot describe a tensor that is empty, or has a stride that is not positive.
bool fits_tma(const Problem& p) {
  const auto ascends = [](const Operand& x) {
    return std::min({x.batch_stride, x.row_stride, x.head_stride}) > 0;
  };
  return p.kv_rows > 0 && ascends(p.q) && ascends(p.k) && ascends(p.v) && (!p.pages.data || pages_fit_tma(p));
}

Plan plan_portable(const Problem& p, const DeviceTraits& device, bool is_biased) {
  Plan plan{.path = is_biased ? Path::kBiased : Path::kPortable,
            .packed_heads = p.mask.data ? 1 : p.heads / p.kv_heads,
            .tile_rows = is_biased ? kBiasedTileRows : portable_tile_rows(padded_head_size(p.head_size)),
            .min_split_keys = 256};
  plan.splits = splits_to_fill(p, plan, 2 * device.multiprocessors);
  return plan;
}

/// Estimated nanoseconds, from what was measured on an H100.
double decode_time(const Problem& p, const Plan& plan, const DeviceTraits& device) {
  // Bytes per nanosecond: a multiprocessor's even share of the memory bandwidth, and the most that one can
  // load.
  constexpr double kShare = 23.3, kMostRate = 35;
  constexpr double kWaveTime = 1500, kMergeTime = 1500;
  const double bytes = 4.0 * p.head_size * visited_keys(p, plan).longest / plan.splits;
  const double rounds = double(tile_count(p, plan)) / device.multiprocessors;
  const DecodeShape shape = decode_shape(device.architecture, padded_head_size(p.head_size));
  const double merge = plan.splits == 1 ? 0 : kMergeTime;
  return bytes * std::max(rounds / kShare, std::ceil(rounds) / kMostRate) +
         std::ceil(rounds / resident_decode_blocks(device, shape)) * kWaveTime + merge;
}

Plan plan_decode(const Problem& p, const DeviceTraits& device) {
  const DecodeShape shape = decode_shape(device.architecture, padded_head_size(p.head_size));
  Plan plan{.path = Path::kDecode,
            .packed_heads = p.heads / p.kv_heads,
            .tile_rows = kDecodeRows,
            .splits = 1,
            .min_split_keys = shape.warps * shape.step_keys};

  const int filling = splits_to_fill(p, plan, device.multiprocessors);
  Plan best = plan;
  for (const int splits : {filling, 2, 3, 4, 5}) {
    plan.splits = splits;
    if (decode_time(p, plan, device) < 0.99 * decode_time(p, best, device)) best = plan;
  }
  return best;
}

bool fits_ragged(const Problem& p, const DeviceTraits& device) {
  const int step_keys = decode_shape(device.architecture, padded_head_size(p.head_size)).step_keys;
  const bool is_causal = p.window_right == 0 || (!p.q_offsets && p.q_rows == 1);
  // The kernel counts steps in an int.
  const Plan plan = plan_ragged(p);
  const double most_steps = double(tile_count(p, plan)) * (p.kv_rows / step_keys + 1);
  return p.kv_lengths && !p.kv_offsets && is_causal && p.pages.page_size % step_keys == 0 &&
         (p.batch > 1 || p.int8_rows) && p.batch <= kMostRaggedSequences && most_steps < 1 << 30;
}

/// The plan for one kernel that takes every sequence.
Plan plan_tiles(const DeviceTraits& device, const Problem& p, const ScoreTerms& terms, bool force_portable) {
  const bool on_hopper = device.architecture.is_hopper() && !force_portable && fits_tma(p) && !terms.any();
  const Plan plan = on_hopper ? plan_hopper(p, device) : plan_portable(p, device, terms.any());
  // Prefer the decode kernel, unless its 16-row tiles would make more passes over K and V.
  const int64_t group = p.heads / p.kv_heads, queries = typical_queries(p);
  const int64_t passes =
      group / plan.packed_heads * ceil_div<int64_t>(queries * plan.packed_heads, plan.tile_rows);
  const bool decodes = !p.int8_rows && !p.mask.data && !terms.any() &&
                       ceil_div<int64_t>(queries * group, kDecodeRows) <= passes;
  return decodes ? plan_decode(p, device) : plan;
}

/// Only the device knows which packed sequences are prompts. Unless there is no room for any, the ragged
/// kernel takes those with few queries, and another kernel the rest, planned as if they were one.
Plan plan_mixed(const DeviceTraits& device, const Problem& p, bool force_portable) {
  constexpr int kRaggedRows = 4 * kDecodeRows;
  Problem prompts = p;
  prompts.batch = 1;
  prompts.q_rows = p.q_rows - p.batch / 2;
  if (p.q_rows <= p.batch || int64_t{prompts.q_rows} * (p.heads / p.kv_heads) <= kRaggedRows)
    return plan_ragged(p);
  Plan plan = plan_tiles(device, prompts, {}, force_portable);
  plan.ragged_rows = kRaggedRows;
  return plan;
}

}  // namespace

Plan plan_ragged(const Problem& p) {
  return {.path = Path::kRagged, .packed_heads = p.heads / p.kv_heads, .tile_rows = kDecodeRows, .splits = 1};
}

Params make_params(const DeviceTraits& device, const Problem& problem, const Plan& plan, void* scratch) {
  Params p{problem};
  const int size = padded_head_size(p.head_size);
  p.packed_heads = Divisor(plan.packed_heads);
  p.head_sets = Divisor(p.heads / plan.packed_heads);
  p.heads_per_kv_head = Divisor(p.heads / p.kv_heads);
  p.splits = Divisor(plan.splits);
  if (p.pages.data) p.page_size = Divisor(p.pages.page_size);
  if (p.mask.data) p.mask_block_size = Divisor(p.mask.block_size);
  p.tile_rows = Divisor(plan.tile_rows);
  p.step_keys = Divisor(plan.path == Path::kHopper     ? hopper_step_keys(size, plan.tile_rows / kWgmmaRows)
                        : plan.path == Path::kPortable ? portable_step_keys(device.architecture, size)
                        : plan.path == Path::kBiased   ? biased_step_keys(size)
                                                       : decode_shape(device.architecture, size).step_keys);
  p.min_split_keys = plan.min_split_keys;
  const bool reads_boxes = plan.path == Path::kHopper && p.pages.data;
  p.box_keys = reads_boxes ? std::gcd(std::gcd(p.pages.page_size, p.step_keys.value), kMostBoxKeys) : 1;
  p.ragged_rows = plan.ragged_rows;

  // Tiles of equal cost are ordered unit by unit, for L2 reuse. With unequal costs, Hopper's static schedule
  // needs the whole list sorted by cost, so it gets a single section.
  const int slots = int(tile_slots(p, plan)), units = int(unit_count(p, plan));
  const KeyCounts counts = visited_keys(p, plan);
  int64_t sections = units;
  if (lengths_vary(p) || counts.mean != counts.longest) {
    const int64_t kv_bytes =
        int64_t{p.q_offsets ? 1 : p.batch} * p.kv_heads * typical_keys(p) * p.head_size * 4;
    const bool dealt_once = plan.path == Path::kHopper && !plan.draws_tiles;
    sections =
        dealt_once ? 1 : std::clamp<int64_t>(ceil_div<int64_t>(kv_bytes, device.l2_bytes / 3), 1, units);
  }
  const int section_units = ceil_div(units, int(sections));
  p.tile_count = slots * units * plan.splits;
  p.section_units = Divisor(section_units);
  p.section_tiles = Divisor(section_units * slots);
  p.last_section = (units - 1) / section_units;
  p.last_section_units = Divisor(units - p.last_section * section_units);

  p.exponent_scale = (p.soft_cap > 0 ? p.soft_cap : p.scale) * kLog2E;
  p.inverse_exponent_scale = 1 / p.exponent_scale;
  p.cap_input_scale = p.soft_cap > 0 ? p.scale / p.soft_cap : 0;
  p.output_rows = int(output_rows(p));
  if (plan.draws_tiles) p.tile_counter = static_cast<int*>(scratch);
  if (plan.splits > 1) {
    p.partial_out = reinterpret_cast<float*>(static_cast<char*>(scratch) + kCounterBytes);
    p.partial_log_sum = p.partial_out + int64_t{plan.splits} * p.output_rows * p.head_size;
  }
  return p;
}

Plan make_plan(const DeviceTraits& device, const Problem& p, const ScoreTerms& terms, bool force_portable) {
  const bool is_ragged = !p.mask.data && !terms.any() && fits_ragged(p, device);
  Plan plan = is_ragged && p.q_offsets ? plan_mixed(device, p, force_portable)
                                       : plan_tiles(device, p, terms, force_portable);
  if (is_ragged && !p.q_offsets && plan.path == Path::kDecode) plan = plan_ragged(p);
  plan.draws_tiles = plan.path == Path::kHopper && draws_tiles(p, plan, device);
  if (plan.splits > 1) {
    plan.scratch_bytes = kCounterBytes + sizeof(float) * plan.splits * output_rows(p) * (p.head_size + 1);
  } else if (plan.draws_tiles) {
    plan.scratch_bytes = kCounterBytes;
  }
  return plan;
}

}  // namespace nk::attention
