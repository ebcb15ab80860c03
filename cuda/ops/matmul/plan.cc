// Chooses a kernel and a tiling for a product, and works out what it needs.
#include <algorithm>
#include <climits>
#include <cstdlib>

#include "cost.h"

namespace nk::matmul {

namespace {

constexpr int kAlignment = 16;
/// What the driver keeps of a multiprocessor's shared memory for each block.
constexpr int kReservedSharedBytes = 1024;

/// Whether lines of contiguous elements all start on 16 bytes. `lines` of them are `stride` apart.
bool has_aligned_lines(const Problem& p, const Matrices& matrices, int lines, int64_t stride) {
  const auto is_aligned = [&](int64_t step) {
    return step >= 0 && step * p.element_bytes() % kAlignment == 0;
  };
  return reinterpret_cast<uintptr_t>(matrices.data) % kAlignment == 0 && is_aligned(matrices.inner_batch) &&
         is_aligned(matrices.outer_batch) && (lines == 1 || (stride != 0 && is_aligned(stride)));
}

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

/// How the tensor-core kernels read `factor`, and `twin` in the same way. They need lines of whole chunks.
FactorPlan plan_factor(const Problem& p, const Matrices& factor, const Matrices& twin, int rows) {
  const auto is_plain = [&](const Matrices& m) {
    return m.column == 1 && p.depth % kChunkColumns == 0 && has_aligned_lines(p, m, rows, m.row);
  };
  const auto is_transposed = [&](const Matrices& m) {
    return m.row == 1 && rows % kChunkColumns == 0 && has_aligned_lines(p, m, p.depth, m.column);
  };
  if (is_plain(factor) && is_plain(twin)) return {};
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
      if (!can_run(t)) return;
      if (!is_free) {
        if (t.family == request.family && t.rows == request.rows && t.columns == request.columns &&
            t.splits == request.splits)
          best = request;
        return;
      }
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
  /// With `prunes`, this leaves out splits of tiles that already fill the GPU, since planning is part of each
  /// call.
  template <typename Visit>
  void list_splits(Tiling t, std::initializer_list<int> counts, bool prunes, Visit visit) const {
    const int64_t tiles = workload(t).tiles;
    for (int splits : counts) {
      if (prunes && splits > 1 && tiles * splits > 4 * traits_.multiprocessors) return;
      t.splits = splits;
      visit(t);
    }
  }

  template <typename Visit>
  void list_hopper_tilings(bool prunes, Visit visit) const {
    for (int columns : {256, 192, 128}) {
      for (int cluster : {1, 2}) visit({Family::kPersistent, kPersistentRows, columns, cluster});
    }
    for (int rows : {16, 32, 64, 128}) {
      if (prunes && rows < std::min(p_.output.rows, 128) / 4) continue;
      for (int columns : {64, 128})
        list_splits({Family::kClustered, rows, columns, 1}, {1, 2, 3, 4, 5, 6, 7, kMaxCluster}, prunes,
                    visit);
      if (prunes && rows >= p_.output.rows && (rows >= kPieceRows || !plan_.x.transposed)) return;
    }
  }

  template <typename Visit>
  void list_portable_tilings(bool prunes, Visit visit) const {
    for (int rows : {16, 64, 128}) {
      list_splits({is_scalar_ ? Family::kScalar : Family::kMma, rows, kPortableColumns, 1},
                  {1, 2, 3, 4, 6, 8, 12, 16, 32, 64}, prunes, visit);
    }
  }

  bool can_run(const Tiling& t) const {
    if (p_.output.gated && t.columns % (2 * kPieceRows) != 0) return false;
    if (t.family == Family::kPersistent) return p_.output.aligned;
    if (t.family != Family::kScalar && plan_.x.transposed && t.rows < kPieceRows) return false;
    return t.splits == 1 || t.splits <= steps_of(t);
  }

  int steps_of(const Tiling& t) const {
    return t.family == Family::kScalar ? ceil_div(p_.depth, kScalarStepDepth)
                                       : ceil_div(p_.depth, kStepDepth);
  }

  TileOrder order_of(const Tiling& t) const {
    const int rows = t.family == Family::kPersistent ? t.rows * t.splits : t.rows;
    const int columns = p_.output.gated ? t.columns / 2 : t.columns;
    const unsigned row_tiles = ceil_div(p_.output.rows, rows);
    // The tiles that run together then cover about as many rows as columns.
    const int kBandRows = t.family == Family::kPersistent && t.knobs >> 5 ? 512 << (t.knobs >> 5) : 2048;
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
  int assign_shared_memory(Tiling& t) const {
    const int stage = stage_bytes(t.rows, t.columns);
    if (t.family == Family::kScalar) return kScalarBytes;
    if (t.family == Family::kMma) return mma_stages(traits_.architecture, t.rows) * stage;
    const bool is_persistent = t.family == Family::kPersistent;
    const int fixed =
        kBarrierBytes + (is_persistent ? (t.knobs & 2 ? 4 : 2) * kPersistentRows * kPanelRowBytes : 0);
    // Two clustered blocks share a multiprocessor, so that one loads while the other starts or ends.
    const int room = is_persistent || t.stages
                         ? traits_.shared_bytes_per_block
                         : traits_.shared_bytes_per_multiprocessor / 2 - kReservedSharedBytes;
    t.stages = std::clamp(t.stages ? t.stages : kMaxStages, 2, std::min(kMaxStages, (room - fixed) / stage));
    return fixed + std::max(t.stages * stage, is_persistent ? 0 : sums_bytes(t.rows, t.columns));
  }

  std::optional<Plan> complete(Tiling t) {
    const int64_t tiles = workload(t).tiles, blocks = tiles * t.splits;
    if (blocks > INT_MAX) return std::nullopt;
    plan_.shared_bytes = assign_shared_memory(t);
    plan_.tiling = t;
    plan_.tiles = order_of(t);
    plan_.tiles.count = tiles;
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
