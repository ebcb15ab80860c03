// Launches the kernels of loading and prefill.
#include "kernels.h"

namespace nk::megakernel {
namespace {

LaunchShape block_per_row(const Matrix& matrix) { return {{matrix.rows}, kRowThreads}; }

void project_on_hopper(Target target, Matrix out, Matrix x, Matrix weights, Epilogue epilogue) {
  Gpu& gpu = target.gpu;
  const int row_tiles = ceil_div(x.rows, kProjectRows), multiprocessors = gpu.traits.multiprocessors;
  const auto tiles = [&](int width) { return row_tiles * ceil_div(weights.rows, width); };
  // Choose the tile width with the least cost. A wave of tiles costs its width, plus a constant for loading
  // the activations.
  const auto cost = [&](int width) { return ceil_div(tiles(width), multiprocessors) * (width + 40); };
  const int width = std::min({256, 192, 128, 64}, [&](int a, int b) { return cost(a) < cost(b); });

  // A TMA box is at most 256 elements long, so a weight tile is described as two rows.
  constexpr int kHalfTile = kTileBytes / 4;
  const int64_t groups = weights.rows / kGroupRows, group_size = int64_t{kGroupRows} * weights.columns;
  const HopperProjectParams parameters{
      gpu.tensor_map(x.data, {{x.columns, 1, kPanelColumns}, {x.rows, x.stride, kProjectRows}}, true),
      gpu.tensor_map(weights.data,
                     {{kHalfTile, 1, kHalfTile},
                      {group_size / kHalfTile, kHalfTile, 2},
                      {groups, group_size, width / kGroupRows},
                      {1, groups * group_size}},
                     false),
      out,
      epilogue,
      Divisor(row_tiles),
      tiles(width),
      x.columns / kPanelColumns};
  gpu.launch(kernels::hopper_project, {target.element, {width}},
             {{std::min(tiles(width), multiprocessors)}, kHopperProjectThreads, hopper_project_bytes(width)},
             parameters);
}

}  // namespace

void pack(Target target, Matrix weights, Matrix source, Element source_element, const int* rows,
          int first_row, const int* columns) {
  target.gpu.launch(kernels::pack_weights, {target.element}, block_per_row(source),
                    {weights, source, source_element, rows, columns, first_row});
}

void compact(Target target, void* copy, RowBound* bounds, Matrix weights) {
  target.gpu.launch(kernels::compact_head, {target.element},
                    {{weights.rows / kCompactRows}, kGroupRows * kWarpSize},
                    {static_cast<uint16_t*>(copy), bounds, weights});
}

void embed(Target target, Matrix out, Matrix embedding, const int* tokens) {
  target.gpu.launch(kernels::embed, {target.element}, block_per_row(out), {out, embedding, tokens});
}

void normalize(Target target, Matrix out, const float* x, const float* weight, Norm norm) {
  target.gpu.launch(kernels::normalize, {target.element}, block_per_row(out), {out, x, weight, norm});
}

void project(Target target, Matrix out, Matrix x, Matrix weights, Epilogue epilogue) {
  if (target.gpu.traits.architecture.is_hopper()) return project_on_hopper(target, out, x, weights, epilogue);
  const LaunchShape shape{{ceil_div(x.rows, kProjectRows), ceil_div(weights.rows, kProjectRows)},
                          kPortableProjectThreads,
                          2 * project_stage_bytes(kProjectRows)};
  target.gpu.launch(kernels::portable_project, {target.element}, shape, {out, x, weights, epilogue});
}

void prepare_attention(Target target, Matrix projected, void* cache, const float* norms,
                       const float* frequencies, AttentionShape shape, int position) {
  target.gpu.launch(kernels::prepare_attention, {target.element, {shape.head_size}}, block_per_row(projected),
                    {projected, cache, norms, frequencies, shape, position});
}

void gate_attention(Target target, Matrix mixed, Matrix projected, AttentionShape shape) {
  target.gpu.launch(kernels::gate_attention, {target.element}, block_per_row(mixed),
                    {mixed, projected, shape.gate_row()});
}

int64_t delta_scratch_bytes(DeltaShape shape, int tokens) {
  return int64_t{ceil_div(tokens, kChunk)} * shape.value_heads * kPacketBytes;
}

void mix_delta(Target target, Matrix mixed, Matrix projected, float* state, const float* constants,
               const float* norm, void* scratch, DeltaShape shape) {
  // Seven slots take over half of an H100 multiprocessor's shared memory, so that no two blocks share one.
  constexpr int kMostSlots = 7;
  Gpu& gpu = target.gpu;
  const int tokens = mixed.rows,
            slots = std::min(kMostSlots, gpu.traits.shared_bytes_per_block / kSlotStride);
  const DeltaParams parameters{shape,     tokens, projected.data, mixed.data, state,
                               constants, norm,   scratch,        slots};
  gpu.launch(kernels::delta_prepare, {target.element},
             {{ceil_div(tokens, kChunk), shape.value_heads}, kPrepareWarps * kWarpSize, kPrepareSharedBytes},
             parameters);
  gpu.launch(kernels::delta_scan, {target.element},
             {{shape.width() / kScanColumns}, scan_threads(gpu.traits.architecture), slots * kSlotStride},
             parameters);
  gpu.launch(kernels::delta_finish, {target.element},
             {{tokens + ceil_div(shape.channels(), 4 * kFinishThreads)}, kFinishThreads}, parameters);
}

}  // namespace nk::megakernel
