// Hopper's kernel for products with few rows or few tiles, and for results that TMA cannot write.
//
// The factors change places: the weights fill wgmma's 64 rows, one piece for each of up to four warpgroups,
// and the rows of x are its width. Both sides of a tile are any multiple of 8, so the tiles can fill the GPU
// evenly. One more warp loads the weights, and another x.
//
// The blocks of a cluster split the depth of one tile (split-K). Each leaves its sums in its shared memory,
// and then adds up and finishes a share of the tile's rows, so there is no scratch memory, no atomic and no
// second kernel. Or else a cluster is a pair of tiles, one above the other, that load their weights together.
//
// With few rows, reading the weights is the whole cost. So a block asks L2 for its first steps while the
// previous kernel is still ending, which is safe because a prefetch cannot see stale data. Weights that are
// known to be constant go straight to shared memory.
#include "launch/kernel.cuh"
#if NK_HOPPER
#include "pipeline.cuh"
#include "primitives/bulk_copy.cuh"

namespace nk::matmul {
namespace {

/// Walks a factor's part of a tile, step after step. TMA moves a step in one box, or in two: the gate's and
/// the weight's, or two transposed pieces.
class Boxes {
 public:
  __device__ __forceinline__ Boxes(const TensorMap& first, const TensorMap& second, const Cursor& cursor,
                                   int second_piece, int second_offset)
      : first_(first), second_(second), cursor_(cursor), piece_(second_piece), offset_(second_offset) {}

  /// Calls `use(map, coordinates, offset)` for each box of a step, and moves on.
  template <typename Use>
  __device__ __forceinline__ void take_step(Use use) {
    use(first_, cursor_.piece(0), 0);
    if (offset_ > 0) use(second_, cursor_.piece(piece_), offset_);
    cursor_.advance();
  }

 private:
  const TensorMap &first_, &second_;
  Cursor cursor_;
  const int piece_, offset_;
};

__device__ __forceinline__ void load_weights(const HopperParams& p, Ring& ring, const Tile& tile,
                                             StepRange steps) {
  const uint64_t policy = p.evicts_weights_first ? evict_first_policy() : evict_normal_policy();
  const int bytes = p.stage_columns * p.weight_axes.panels * kPanelRowBytes;
  const bool gated = p.output.gated, is_paired = p.sharers > 1;
  // Each block of a pair loads one half for both.
  const int half = is_paired ? blockIdx.x % 2 : 0, start = half * bytes / 2;
  const bool has_two_boxes =
      !is_paired && (gated || (p.weight_axes.transposed && p.stage_columns > kPieceRows));
  Boxes boxes(
      gated && half == 0 ? p.gate : p.weight, p.weight,
      {p.weight_axes, tile.batch, tile.column + (gated ? 0 : half * p.stage_columns / 2), steps.first},
      !gated, has_two_boxes ? bytes / 2 : 0);
  int step = 0;
  const auto load_until = [&](int end) {
#pragma unroll 1
    for (; step < end; ++step, ring.advance()) {
      Barrier& full = ring.begin_filling(bytes);
      boxes.take_step([&](const TensorMap& map, int4 at, int offset) {
        is_paired ? tma_multicast(ring.address() + start, map, full, at, 0b11)
                  : tma_load_with_policy(ring.address() + offset, map, full, at, policy);
      });
    }
  };
  load_until(min(p.early_steps, steps.count));
  Boxes ahead = boxes;
#pragma unroll 1
  for (int asked = step; tile.row == 0 && asked < min(p.prefetch_steps, steps.count); ++asked)
    ahead.take_step([](const TensorMap& map, int4 at, int) { tma_prefetch(map, at); });
  wait_for_earlier_kernels();
  // Any earlier, and the next kernel's prefetches would slow this one's loads.
  load_until(steps.count - p.lead_steps);
  let_next_kernel_start();
  load_until(steps.count);
}

__device__ __forceinline__ void load_x(const HopperParams& p, Ring& ring, const Tile& tile, StepRange steps) {
  prefetch_tensor_map(p.x);
  Boxes boxes(p.x, p.x, {p.x_axes, tile.batch, tile.row, steps.first}, 1,
              p.x_axes.transposed && p.stage_rows > kPieceRows ? kPieceBytes : 0);
  const int line_bytes = p.x_axes.panels * kPanelRowBytes;
  const int start = p.stage_columns * line_bytes, bytes = p.x_box_rows * line_bytes;
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int step = 0; step < steps.count; ++step, ring.advance()) {
    Barrier& full = ring.begin_filling(bytes);
    boxes.take_step([&](const TensorMap& map, int4 at, int offset) {
      tma_load(ring.address() + start + offset, map, full, at);
    });
  }
}

/// Calls `body.operator()<Rows>()`, where `Rows` is `rows`: one of `Least`, `Least + Unit` and so on to
/// `Most`.
template <int Least, int Most, int Unit, typename Body>
__device__ __forceinline__ void with_constant_rows(int rows, Body body) {
  if constexpr (Least == Most) {
    body.template operator()<Least>();
  } else {
    constexpr int kMiddle = (Least + Most) / 2 / Unit * Unit;
    rows <= kMiddle ? with_constant_rows<Least, kMiddle, Unit>(rows, body)
                    : with_constant_rows<kMiddle + Unit, Most, Unit>(rows, body);
  }
}

template <typename T, int MostRows>
__device__ __forceinline__ void multiply_tile(const HopperParams& p) {
  const int readers = blockDim.x - kLoaderThreads;
  const int warp = warp_index(), lane = lane_index(), split = blockIdx.x % p.splits, panels = p.x_axes.panels;
  const Tile tile = p.tiles.locate(blockIdx.x / p.splits);
  const StepRange steps(p.steps, p.splits, split);
  Ring ring(p.stages, panels * stage_bytes(p.stage_rows, p.stage_columns));
  ring.init(readers / kWarpSize * p.sharers, kLoaderThreads / kWarpSize);
  if (threadIdx.x == readers) prefetch_tensor_map(p.weight);
  __syncthreads();
  if (p.sharers > 1) cluster_sync_relaxed();

  if (warp >= readers / kWarpSize) {
    if (warp % 2 == 0) {
      if (elect_one()) load_weights(p, ring, tile, steps);
    } else if (elect_one()) {
      load_x(p, ring, tile, steps);
    }
    __syncwarp();
    if (p.splits > 1) cluster_sync_relaxed();
    if (p.cluster > 1) cluster_sync_relaxed();
    return;
  }

  Finisher<T> finisher(p.output, tile, p.tiles.columns, readers, split, p.splits);
  // A box holds all the panels of its rows.
  const int box_rows = p.sharers > 1 || p.output.gated ? p.stage_columns / 2 : p.stage_columns;
  const int first_row = warp / 4 * kPieceRows, box = first_row >= box_rows;
  const StagedFactor weights{uint32_t(first_row + box * box_rows * (panels - 1)) * kPanelRowBytes,
                             p.weight_axes.transposed, uint32_t(box_rows * kPanelRowBytes)};
  const StagedFactor x{uint32_t(p.stage_columns * panels * kPanelRowBytes), p.x_axes.transposed,
                       uint32_t(p.stage_rows * kPanelRowBytes)};
  float* const shared = reinterpret_cast<float*>(dynamic_shared + kBarrierBytes);
  const int pitch = sums_pitch(whole_pieces(p.stage_columns));
  // wgmma's width is part of its instruction, so each has a loop of its own.
  constexpr int kUnit = row_unit(MostRows), kLeast = MostRows == kShortRows ? kUnit : kShortRows + kTileUnit;
  with_constant_rows<kLeast, MostRows, kUnit>(p.stage_rows, [&]<int Rows>() {
    float sums[Rows / 2] = {};
    multiply_steps<T>(sums, ring, steps.count, panels, weights, x, [&](int stage) {
      if (lane < p.sharers) arrive_in_block(ring.empty(stage), split + lane);
    });
    // The sums replace the stages, once every warp has read those.
    named_barrier_sync(1, readers);
    // Pinned, so that the addresses are not all computed before the products, and spilled.
    uint32_t place[] = {uint32_t(lane % 4 * 2 * pitch + warp * 16 + lane / 4)};
#pragma unroll
    for (int i = 0; i < Rows / 2; i += 4, place[0] += 8 * pitch) {
      pin_registers(place);
      float* const own = shared + place[0];
      own[0] = sums[i], own[pitch] = sums[i + 1], own[8] = sums[i + 2], own[pitch + 8] = sums[i + 3];
    }
  });
  p.splits > 1 ? cluster_sync_shared() : named_barrier_sync(1, readers);
  finisher.finish(p.tiles.rows, pitch, p.splits,
                  [&](int rank) { return rank == split ? shared : in_block(shared, rank); });
  // A block's shared memory must outlive the others' reads.
  if (p.cluster > 1) cluster_sync_relaxed();
}

}  // namespace

NK_16_BIT_KERNELS(clustered_matmul, __launch_bounds__(clustered_threads(kMaxColumns), 1), multiply_tile, 136)
NK_16_BIT_KERNELS(clustered_matmul, __launch_bounds__(clustered_threads(kMaxTallColumns), 1), multiply_tile,
                  192)

}  // namespace nk::matmul
#endif
