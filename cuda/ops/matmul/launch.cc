// Enqueues a planned product: the copies of unaligned factors, the kernel, and any merge of split-K sums.
#include <algorithm>

#include "matmul.h"

namespace nk::matmul {

namespace {

/// Replaces `factor` by an aligned copy at the start of `scratch`, if its plan has one.
void repack(Gpu& gpu, const Problem& p, Matrices& factor, int rows, const FactorPlan& plan, char*& scratch) {
  if (plan.copy_bytes == 0) return;
  const Batch copies = distinct_batches(factor, p.batches);
  const int64_t pitch = padded_depth(p.depth), matrix = rows * pitch, chunks = plan.copy_bytes / 16;
  const Matrices copy{scratch, pitch, 1, factor.inner_batch ? matrix : 0,
                      factor.outer_batch ? matrix * copies.inner : 0};
  gpu.launch(kernels::repack_factor, {}, {{ceil_div<int64_t>(chunks, kRepackThreads)}, kRepackThreads},
             {factor, copy, rows, p.depth, copies.inner, chunks});
  factor = copy;
  scratch += plan.copy_bytes;
}

/// A box is 64 contiguous elements of each of `box_lines` lines, in each of its panels.
TensorMap map_of(Gpu& gpu, const Problem& p, const Matrices& matrices, int rows, int columns, bool transposed,
                 int box_lines, int panels = 1) {
  // An axis of one element needs some valid stride.
  const auto axis = [](int extent, int64_t stride, int box = 1) {
    return TensorAxis{extent, extent > 1 ? stride : kChunkColumns, box};
  };
  const Batch batches = distinct_batches(matrices, p.batches);
  TensorAxis along{transposed ? rows : columns, 1, kPanelColumns},
      third = axis(batches.inner, matrices.inner_batch);
  if (panels > 1) along.extent = kPanelColumns, third = axis(columns / kPanelColumns, kPanelColumns, panels);
  return gpu.tensor_map(
      matrices.data,
      {along, transposed ? axis(columns, matrices.column, box_lines) : axis(rows, matrices.row, box_lines),
       third, axis(batches.outer, matrices.outer_batch)},
      true);
}

MapAxes axes_of(const Matrices& factor, const FactorPlan& plan, int panels) {
  return {plan.transposed, factor.inner_batch != 0, factor.outer_batch != 0, panels};
}

/// The steps in which all blocks together read `bytes` of weights.
int steps_for(const Plan& plan, int64_t bytes) {
  const Tiling& t = plan.tiling;
  const int64_t distinct_blocks = plan.blocks / plan.tiles.row_tiles;
  return bytes / (std::max<int64_t>(distinct_blocks, 1) * t.columns * t.panels * kPanelRowBytes);
}

void launch_hopper(Gpu& gpu, const Plan& plan, const Problem& p) {
  const Output& o = p.output;
  const Tiling& t = plan.tiling;
  const bool is_persistent = t.family == Family::kPersistent;
  // The clustered kernel takes a tile's rows in one box, unless they are transposed.
  const auto factor_map = [&](const Matrices& factor, int rows, const FactorPlan& how, int tile_rows) {
    return map_of(gpu, p, factor, rows, p.depth, how.transposed,
                  is_persistent || how.transposed ? kPieceRows : tile_rows, t.panels);
  };
  // Panels must start on a swizzled group of rows.
  const int x_rows = t.panels > 1 ? t.rows : plan.tiles.rows;
  const int weight_rows = t.paired ? t.columns / 2 : plan.tiles.columns, cluster = t.splits << t.paired;
  // An H100 reads a twelfth of its L2 in about 1.3 µs, and two or three such spans pass between two products.
  const int span = gpu.traits.l2_bytes / 12;
  const bool reads_weights_once = plan.tiles.count == plan.tiles.column_tiles;
  // Tiles of one wave read small weights at about the same time.
  const bool reads_weights_together =
      p.batch_count() == 1 && plan.blocks <= gpu.traits.multiprocessors &&
      int64_t{o.columns} * p.depth * (1 + o.gated) * p.element_bytes() <= gpu.traits.l2_bytes / 2;
  // An aligned copy of the weights is the previous kernel's output.
  const int early_steps = p.has_constant_weights && plan.weight.copy_bytes == 0 ? plan.stages : 0;
  HopperParams params{.x = factor_map(p.x, o.rows, plan.x, x_rows),
                      .weight = factor_map(p.weight, o.columns, plan.weight, weight_rows),
                      .gate = o.gated ? factor_map(p.gate, o.columns, plan.weight, weight_rows) : TensorMap{},
                      .x_axes = axes_of(p.x, plan.x, t.panels),
                      .weight_axes = axes_of(p.weight, plan.weight, t.panels),
                      .output = o,
                      .tiles = plan.tiles,
                      .steps = ceil_div(p.depth, kStepDepth * t.panels),
                      .stages = plan.stages,
                      .cluster = cluster,
                      .splits = t.splits,
                      .sharers = 1 + t.paired,
                      .stage_columns = t.columns,
                      .stage_rows = t.rows,
                      .x_box_rows = x_rows,
                      .early_steps = early_steps,
                      .prefetch_steps = early_steps + steps_for(plan, reads_weights_once ? 2 * span : span),
                      .lead_steps = steps_for(plan, span),
                      .evicts_weights_first = reads_weights_once || reads_weights_together};
  LaunchShape shape{.blocks = {plan.blocks}, .shared_bytes = plan.shared_bytes, .cluster = cluster};
  if (is_persistent) {
    if (!o.widened) params.out = map_of(gpu, p, o.out, o.rows, o.columns, false, kStoreRows);
    shape.threads = kPersistentThreads;
    gpu.launch(kernels::persistent_matmul, {p.element, {t.columns}}, shape, params);
  } else {
    shape.threads = clustered_threads(t.columns);
    gpu.launch(kernels::clustered_matmul, {p.element, {t.rows <= kShortRows ? kShortRows : kTallRows}}, shape,
               params);
  }
}

void launch_portable(Gpu& gpu, const Plan& plan, const Problem& p, char* scratch) {
  const Tiling& t = plan.tiling;
  const PortableParams params{p.x,
                              p.weight,
                              p.gate,
                              p.output,
                              plan.tiles,
                              p.depth,
                              t.splits,
                              plan.x.transposed,
                              plan.weight.transposed,
                              reinterpret_cast<float*>(scratch)};
  if (t.family == Family::kDots)
    return gpu.launch(kernels::dots_matmul, {p.element, {t.rows}},
                      {{plan.blocks}, kDotsThreads, plan.shared_bytes}, params);
  const bool is_mma = t.family == Family::kMma;
  gpu.launch(is_mma ? kernels::mma_matmul : kernels::scalar_matmul, {p.element, {t.rows}},
             {{plan.blocks}, is_mma ? kMmaThreads : kScalarThreads, plan.shared_bytes}, params);
  if (t.splits > 1)
    gpu.launch(kernels::merge_matmul, {p.element}, {{plan.tiles.count, t.rows / kMergeRows}, kMergeThreads},
               params);
}

}  // namespace

void run(Gpu& gpu, const Plan& plan) {
  const std::shared_ptr<void> held = plan.scratch_bytes ? gpu.scratch(plan.scratch_bytes) : nullptr;
  char* scratch = static_cast<char*>(held.get());
  Problem p = plan.problem;
  repack(gpu, p, p.x, p.output.rows, plan.x, scratch);
  repack(gpu, p, p.weight, p.output.columns, plan.weight, scratch);
  if (p.output.gated) repack(gpu, p, p.gate, p.output.columns, plan.weight, scratch);
  const Family family = plan.tiling.family;
  if (family == Family::kPersistent || family == Family::kClustered) return launch_hopper(gpu, plan, p);
  launch_portable(gpu, plan, p, scratch);
}

}  // namespace nk::matmul
