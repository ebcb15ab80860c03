// Chooses a kernel and a tiling for a product, and works out what it needs.
#include <algorithm>
#include <climits>
#include <cstdlib>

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
    const bool is_free = request.family == Family::kAuto || request.family == Family::kPortable;
    std::optional<Tiling> best;
    double least = 0;
    const auto consider = [&](const Tiling& t) {
      if (!can_run(t) || !(is_free || t == request)) return;
      const double time = predict_time(traits_, p_, t, workload(t));
      if (!best || time < least) best = t, least = time;
    };
    // TMA cannot describe a factor with no elements.
    const bool has_hopper = traits_.architecture.is_hopper() && !is_scalar_ && p_.depth > 0;
    if (has_hopper && request.family != Family::kPortable) list_hopper_tilings(is_free, consider);
    if (!has_hopper || request.family != Family::kAuto) list_portable_tilings(is_free, consider);
    return best ? complete(*best) : std::nullopt;
  }

 private:
  // Planning is part of each call. So with `prunes`, the lists leave out tilings that cannot win.

  template <typename Visit>
  void list_splits(Tiling t, std::initializer_list<int> counts, int most_blocks, Visit visit) const {
    const int64_t tiles = workload(t).tiles;
    for (int splits : counts) {
      if (splits > 1 && tiles * splits > most_blocks) return;
      t.splits = splits;
      visit(t);
    }
  }

  template <typename Visit>
  void list_hopper_tilings(bool prunes, Visit visit) const {
    for (int columns : {256, 192, 128}) {
      for (int cluster : {1, 2}) visit({Family::kPersistent, kPersistentRows, columns, cluster});
    }
    for (int rows : {16, 32, 64, 96, 128, 160}) {
      if (prunes && rows < std::min(p_.output.rows, 256) / 4) continue;
      for (int columns : {64, 128}) {
        for (bool exclusive : {false, true}) {
          if (!exclusive && rows > kMaxSharingRows) continue;
          const int most_blocks = prunes ? (exclusive ? 1 : 2) * traits_.multiprocessors : INT_MAX;
          list_splits({Family::kClustered, rows, columns, 1, exclusive}, {1, 2, 3, 4, 6, kMaxCluster},
                      most_blocks, visit);
        }
      }
      if (prunes && rows >= p_.output.rows && (rows % kPieceRows == 0 || !plan_.x.transposed)) return;
    }
  }

  template <typename Visit>
  void list_portable_tilings(bool prunes, Visit visit) const {
    for (int rows : {16, 64, 128}) {
      list_splits({is_scalar_ ? Family::kScalar : Family::kMma, rows, kPortableColumns, 1},
                  {1, 2, 3, 4, 6, 8, 12, 16, 32, 64}, prunes ? 6 * traits_.multiprocessors : INT_MAX, visit);
    }
    const int columns = p_.output.columns;
    if (is_scalar_ && is_plain(p_, p_.x, p_.output.rows) && is_plain(p_, p_.weight, columns) &&
        (!p_.output.gated || is_plain(p_, p_.gate, columns))) {
      for (int rows : {4, 8}) visit({Family::kDots, rows, kDotsColumns, 1});
    }
  }

  bool can_run(const Tiling& t) const {
    if (t.family == Family::kDots) return true;
    if (p_.output.gated && t.columns % (2 * kPieceRows) != 0) return false;
    if (t.family == Family::kPersistent) return p_.output.aligned;
    if (t.family != Family::kScalar && plan_.x.transposed && t.rows % kPieceRows != 0) return false;
    return t.splits == 1 || t.splits <= steps_of(t);
  }

  int steps_of(const Tiling& t) const {
    if (t.family == Family::kDots) return ceil_div(p_.depth, kDotsStepDepth);
    return t.family == Family::kScalar ? ceil_div(p_.depth, kScalarStepDepth)
                                       : ceil_div(p_.depth, kStepDepth);
  }

  TileOrder order_of(const Tiling& t) const {
    const int rows = t.family == Family::kPersistent ? t.rows * t.splits : t.rows;
    const int columns = p_.output.gated ? t.columns / 2 : t.columns;
    const unsigned row_tiles = ceil_div(p_.output.rows, rows);
    // The tiles that run together then cover about as many rows as columns.
    constexpr int kBandRows = 2048;
    return {rows,
            columns,
            row_tiles,
            unsigned(ceil_div(p_.output.columns, columns)),
            std::min<unsigned>(row_tiles, kBandRows / rows),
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
    plan_.stages = std::min(clustered_stages(traits_, t), ceil_div(steps_of(t), t.splits));
    if (t.exclusive) return clustered_shared_room(traits_, t);
    return kBarrierBytes + std::max(plan_.stages * stage, sums_bytes(t.rows, t.columns));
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
