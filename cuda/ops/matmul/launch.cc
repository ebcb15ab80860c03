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

/// A box is 64 contiguous elements of each of `box_lines` lines.
TensorMap map_of(Gpu& gpu, const Problem& p, const Matrices& matrices, int rows, int columns, bool transposed,
                 int box_lines) {
  // An axis of one element needs some valid stride.
  const auto axis = [](int extent, int64_t stride, int box = 1) {
    return TensorAxis{extent, extent > 1 ? stride : kChunkColumns, box};
  };
  const Batch batches = distinct_batches(matrices, p.batches);
  return gpu.tensor_map(
      matrices.data,
      {{transposed ? rows : columns, 1, kPanelColumns},
       transposed ? axis(columns, matrices.column, box_lines) : axis(rows, matrices.row, box_lines),
       axis(batches.inner, matrices.inner_batch),
       axis(batches.outer, matrices.outer_batch)},
      true);
}

MapAxes axes_of(const Matrices& factor, const FactorPlan& plan) {
  return {plan.transposed, factor.inner_batch != 0, factor.outer_batch != 0};
}

/// On an H100, prefetching more than a quarter of L2 slows a product. So do more than a few steps where
/// several tiles read the same weights.
int prefetch_steps(const DeviceTraits& traits, const Plan& plan) {
  const int64_t step_bytes = int64_t{plan.blocks} * plan.tiling.columns * kPanelRowBytes;
  return std::min<int64_t>(traits.l2_bytes / 4 / step_bytes, plan.tiles.row_tiles > 1 ? 4 : 16);
}

void launch_hopper(Gpu& gpu, const Plan& plan, const Problem& p) {
  const Output& o = p.output;
  const Tiling& t = plan.tiling;
  const auto weight_map = [&](const Matrices& weight) {
    return map_of(gpu, p, weight, o.columns, p.depth, plan.weight.transposed, kPieceRows);
  };
  const bool is_persistent = t.family == Family::kPersistent;
  const int x_box_rows = is_persistent || plan.x.transposed ? kPieceRows : plan.tiles.rows;
  HopperParams params{.x = map_of(gpu, p, p.x, o.rows, p.depth, plan.x.transposed, x_box_rows),
                      .weight = weight_map(p.weight),
                      .gate = o.gated ? weight_map(p.gate) : TensorMap{},
                      .x_axes = axes_of(p.x, plan.x),
                      .weight_axes = axes_of(p.weight, plan.weight),
                      .output = o,
                      .tiles = plan.tiles,
                      .steps = ceil_div(p.depth, kStepDepth),
                      .stages = plan.stages,
                      .cluster = t.splits,
                      .x_box_rows = x_box_rows,
                      .prefetch_steps = prefetch_steps(gpu.traits, plan)};
  LaunchShape shape{.blocks = {plan.blocks}, .shared_bytes = plan.shared_bytes, .cluster = t.splits};
  if (is_persistent) {
    if (!o.widened) params.out = map_of(gpu, p, o.out, o.rows, o.columns, false, kStoreRows);
    shape.threads = kPersistentThreads;
    gpu.launch(kernels::persistent_matmul, {p.element, {t.columns}}, shape, params);
  } else {
    shape.threads = t.columns / kPieceRows * kWarpgroupSize + kWarpSize;
    gpu.launch(kernels::clustered_matmul, {p.element, {t.rows}}, shape, params);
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
