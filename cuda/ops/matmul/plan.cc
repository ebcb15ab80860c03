// Chooses a kernel and a tiling for a product, and works out what it needs.
#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <map>

#include "clustered_tilings.h"
#include "cost.h"

namespace nk::matmul {

namespace {

constexpr int kAlignment = 16;

/// Whether lines of contiguous elements all start on 16 bytes. `lines` of them are `stride` apart.
bool has_aligned_lines(const Problem& p, const Matrices& matrices, int lines, int64_t stride) {
  const auto is_aligned = [&](int64_t step) {
    return step >= 0 && step * p.element_bytes() % kAlignment == 0;
  };
  return reinterpret_cast<uintptr_t>(matrices.data) % kAlignment == 0 && is_aligned(matrices.inner_batch) &&
         is_aligned(matrices.outer_batch) && (lines == 1 || (stride != 0 && is_aligned(stride)));
}

}  // namespace

bool is_output_aligned(const Problem& p) {
  const Output& o = p.output;
  return o.columns * int64_t{p.element_bytes()} % kAlignment == 0 &&
         std::ranges::all_of(
             std::initializer_list<const Matrices*>{&o.out, &o.residual, &o.bias, &o.gate_bias},
             [&](const Matrices* term) {
               return !term->data ||
                      (term->column == 1 && has_aligned_lines(p, *term, term->row ? o.rows : 1, term->row));
             });
}

namespace {

/// Whether a factor's rows are contiguous and made of whole, aligned chunks of 16 bytes.
bool is_plain(const Problem& p, const Matrices& factor, int rows) {
  return factor.column == 1 && p.depth % (kAlignment / p.element_bytes()) == 0 &&
         has_aligned_lines(p, factor, rows, factor.row);
}

/// How the tensor-core kernels read `factor`, and `twin` in the same way.
FactorPlan plan_factor(const Problem& p, const Matrices& factor, const Matrices& twin, int rows) {
  const auto is_transposed = [&](const Matrices& m) {
    return m.row == 1 && rows % kChunkColumns == 0 && has_aligned_lines(p, m, p.depth, m.column);
  };
  if (is_plain(p, factor, rows) && is_plain(p, twin, rows)) return {};
  if (is_transposed(factor) && is_transposed(twin)) return {.transposed = true};
  const Batch copies = distinct_batches(factor, p.batches);
  return {.copy_bytes =
              size_t(copies.inner) * copies.outer * rows * padded_depth(p.depth) * sizeof(uint16_t)};
}

/// The scalar kernel takes any strides, and only wants to know the closer one.
FactorPlan plan_scalar_factor(const Matrices& factor) {
  return {.transposed = factor.row != 0 && std::abs(factor.row) < std::abs(factor.column)};
}

class Planner {
 public:
  Planner(const DeviceTraits& traits, const Problem& problem)
      : traits_(traits), p_(plan_.problem), plan_{.problem = problem} {
    plan_.problem.output.aligned = is_output_aligned(p_);
    is_scalar_ = p_.element == Element::kFloat32 ||
                 (p_.element == Element::kBFloat16 && !traits.architecture.has_bfloat16());
    // With no depth nothing is read, but the kernels still form addresses, which must be aligned.
    if (p_.depth == 0) plan_.problem.x = plan_.problem.weight = plan_.problem.gate = {};
    if (is_scalar_) {
      plan_.x = plan_scalar_factor(p_.x);
      plan_.weight = plan_scalar_factor(p_.weight);
    } else if (p_.depth > 0) {
      plan_.x = plan_factor(p_, p_.x, p_.x, p_.output.rows);
      plan_.weight = plan_factor(p_, p_.weight, p_.output.gated ? p_.gate : p_.weight, p_.output.columns);
    }
  }

  std::optional<Plan> plan(const Tiling& request) {
    if (request.family != Family::kAuto && request.family != Family::kPortable)
      return can_run(request) ? complete(request) : std::nullopt;
    // Choosing takes longer than a launch, so each thread remembers its choices. The key has all that they
    // depend on.
    constexpr size_t kMostChoices = 4096;
    thread_local std::map<std::array<int64_t, 7>, Tiling> choices;
    const Output& o = p_.output;
    int64_t details = int(p_.element);
    for (bool detail : {request.family == Family::kAuto, o.gated, o.aligned, plan_.x.transposed,
                        plan_.weight.transposed, suits_dots()})
      details = details * 2 + detail;
    const std::array<int64_t, 7> key{o.rows,
                                     o.columns,
                                     p_.depth,
                                     p_.batches.inner,
                                     p_.batches.outer,
                                     details,
                                     traits_.architecture.sm * 65536 + traits_.multiprocessors};
    if (const auto found = choices.find(key); found != choices.end()) return complete(found->second);
    if (choices.size() == kMostChoices) choices.clear();
    return complete(choices[key] = choose(request.family == Family::kAuto && has_hopper()));
  }

 private:
  /// TMA cannot describe a factor with no elements.
  bool has_hopper() const { return traits_.architecture.is_hopper() && !is_scalar_ && p_.depth > 0; }

  bool suits_dots() const {
    const int columns = p_.output.columns;
    return is_scalar_ && is_plain(p_, p_.x, p_.output.rows) && is_plain(p_, p_.weight, columns) &&
           (!p_.output.gated || is_plain(p_, p_.gate, columns));
  }

  Tiling choose(bool uses_hopper) const {
    Tiling best{};
    double least = INFINITY;
    for (const Tiling& t : uses_hopper ? hopper_tilings() : portable_tilings()) {
      const double time = can_run(t) ? predict_time(traits_, p_, t, workload(t)) : INFINITY;
      if (time < least) best = t, least = time;
    }
    return best;
  }

  std::vector<Tiling> hopper_tilings() const {
    // The clustered kernel's costs were not fitted to results that are larger on both sides.
    constexpr int kMostClusteredSide = 1024;
    std::vector<Tiling> found;
    if (p_.output.rows <= kMostClusteredSide || !p_.output.aligned || p_.output.columns <= kMostClusteredSide)
      found = clustered::candidates(traits_, plan_);
    for (int columns : {256, 192, 128}) {
      for (int cluster : {1, 2}) found.push_back({Family::kPersistent, kPersistentRows, columns, cluster});
    }
    return found;
  }

  std::vector<Tiling> portable_tilings() const {
    std::vector<Tiling> found;
    for (int rows : {16, 64, 128}) {
      for (int splits : {1, 2, 3, 4, 6, 8, 12, 16, 32, 64}) {
        const Tiling t{is_scalar_ ? Family::kScalar : Family::kMma, rows, kPortableColumns, splits};
        if (splits == 1 || workload(t).tiles * splits <= 6 * traits_.multiprocessors) found.push_back(t);
      }
    }
    for (int rows : {4, 8}) found.push_back({Family::kDots, rows, kDotsColumns, 1});
    return found;
  }

  bool can_run(const Tiling& t) const {
    if (t.family == Family::kDots) return suits_dots();
    if (t.family == Family::kPersistent)
      return has_hopper() && p_.output.aligned && t.columns % (kPieceRows << p_.output.gated) == 0;
    if (t.splits > std::max(steps_of(t), 1)) return false;
    if (t.family == Family::kClustered) return has_hopper() && clustered::can_run(traits_, plan_, t);
    if (t.family == Family::kScalar) return is_scalar_;
    return !is_scalar_ && (!plan_.x.transposed || t.rows % kPieceRows == 0);
  }

  int steps_of(const Tiling& t) const {
    if (t.family == Family::kDots) return ceil_div(p_.depth, kDotsStepDepth);
    return t.family == Family::kScalar ? ceil_div(p_.depth, kScalarStepDepth)
                                       : ceil_div(p_.depth, kStepDepth * t.panels);
  }

  TileOrder order_of(const Tiling& t) const {
    const int rows = t.family == Family::kPersistent ? t.rows * t.splits : t.rows;
    const int columns = p_.output.gated ? t.columns / 2 : t.columns;
    const unsigned row_tiles = ceil_div(p_.output.rows, rows);
    // The tiles that run together then cover about as many rows as columns.
    // A band's height is even, so that it never parts two paired blocks.
    constexpr int kBandRows = 2048;
    return {rows,
            columns,
            row_tiles,
            unsigned(ceil_div(p_.output.columns, columns)),
            std::min<unsigned>(row_tiles, kBandRows / rows / 2 * 2),
            unsigned(p_.batches.inner)};
  }

  Workload workload(const Tiling& t) const {
    const TileOrder order = order_of(t);
    return {p_.batch_count() * order.row_tiles * order.column_tiles, steps_of(t)};
  }

  /// Sets the stages of a Hopper kernel, and gives the shared memory of any.
  int assign_shared_memory(const Tiling& t) {
    const int stage = stage_bytes(t.rows, t.columns);
    if (t.family == Family::kScalar) return kScalarBytes;
    if (t.family == Family::kDots) return dots_bytes(t.rows);
    if (t.family == Family::kMma) return mma_stages(traits_.architecture, t.rows) * stage;
    if (t.family == Family::kPersistent) {
      const int fixed = kBarrierBytes + kStoreBuffers * kPersistentRows * kPanelRowBytes;
      plan_.stages = (traits_.shared_bytes_per_block - fixed) / stage;
      return fixed + plan_.stages * stage;
    }
    plan_.stages = std::min(clustered::most_stages(traits_, t), ceil_div(steps_of(t), t.splits));
    return clustered::shared_bytes(traits_, t, plan_.stages);
  }

  std::optional<Plan> complete(const Tiling& t) {
    const int64_t tiles = workload(t).tiles, blocks = tiles * t.splits;
    if (blocks > INT_MAX) return std::nullopt;
    plan_.shared_bytes = assign_shared_memory(t);
    plan_.tiling = t;
    plan_.tiles = order_of(t);
    plan_.tiles.count = tiles;
    // Tiles of equal height spare TMA the rows past the end.
    if (t.family == Family::kClustered && !plan_.x.transposed)
      plan_.tiles.rows = ceil_div<unsigned>(p_.output.rows, plan_.tiles.row_tiles);
    plan_.blocks = blocks;
    if (t.family == Family::kPersistent)
      plan_.blocks = std::min(plan_.blocks, traits_.multiprocessors / t.splits * t.splits);
    plan_.scratch_bytes = plan_.x.copy_bytes + plan_.weight.copy_bytes * (1 + p_.output.gated);
    if (t.splits > 1 && (t.family == Family::kMma || t.family == Family::kScalar))
      plan_.scratch_bytes += blocks * sums_bytes(t.rows, t.columns);
    return plan_;
  }

  const DeviceTraits& traits_;
  const Problem& p_;
  Plan plan_;
  bool is_scalar_;
};

}  // namespace

std::optional<Plan> make_plan(const DeviceTraits& traits, const Problem& problem, const Tiling& request) {
  return Planner(traits, problem).plan(request);
}

}  // namespace nk::matmul
