// Hopper's kernel for products with few rows or few tiles, and for results that TMA cannot write.
//
// The factors change places: the weights fill wgmma's 64 rows, one piece for each of one or two warpgroups,
// and the rows of x are its width, which can be as small as 16. One more warp loads. The blocks of a cluster
// split the depth of one tile (split-K). Each leaves its sums in its shared memory, and then adds up and
// finishes a share of the tile's rows, so there is no scratch memory, no atomic and no second kernel.
//
// Reading the weights is the whole cost of such a product. So a block asks L2 for its first steps while the
// previous kernel is still ending, which is safe because a prefetch cannot see stale data.
#include "launch/kernel.cuh"
#if NK_HOPPER
#include "pipeline.cuh"

namespace nk::matmul {
namespace {

template <int Rows>
__device__ __forceinline__ void load_steps(const HopperParams& p, Ring& ring, const Tile& tile,
                                           StepRange steps, int pieces) {
  prefetch_tensor_maps(p);
  const TensorMap& first_map = p.output.gated ? p.gate : p.weight;
  const int second_piece = p.output.gated ? 0 : 1;
  Cursor x(p.x_axes, tile.batch, tile.row, steps.first),
      weights(p.weight_axes, tile.batch, tile.column, steps.first);
  const int x_boxes = Rows == 2 * kPieceRows && p.x_axes.transposed ? 2 : 1;
  Cursor ahead = weights;
#pragma unroll 1
  for (int i = 0; i < min(p.prefetch_steps, steps.count); ++i, ahead.advance()) {
    tma_prefetch(first_map, ahead.piece(0));
    if (pieces == 2) tma_prefetch(p.weight, ahead.piece(second_piece));
  }

  wait_for_earlier_kernels();
#pragma unroll 1
  for (int i = 0; i < steps.count; ++i, ring.advance(), x.advance(), weights.advance()) {
    // Any earlier, and the next kernel's prefetches would slow this one's loads.
    if (i == steps.count - 1) let_next_kernel_start();
    Barrier& full = ring.begin_filling(pieces * kPieceBytes + p.x_box_rows * x_boxes * kPanelRowBytes);
    tma_load(ring.address(), first_map, full, weights.piece(0));
    if (pieces == 2) tma_load(ring.address() + kPieceBytes, p.weight, full, weights.piece(second_piece));
    tma_load(ring.address() + pieces * kPieceBytes, p.x, full, x.piece(0));
    if (x_boxes == 2) tma_load(ring.address() + (pieces + 1) * kPieceBytes, p.x, full, x.piece(1));
  }
}

template <typename T, int Rows>
__device__ __forceinline__ void multiply_tile(const HopperParams& p) {
  const int pieces = blockDim.x / kWarpgroupSize, readers = pieces * kWarpgroupSize;
  const int warp = warp_index(), lane = lane_index(), split = blockIdx.x % p.cluster;
  const Tile tile = p.tiles.locate(blockIdx.x / p.cluster);
  const StepRange steps(p.steps, p.cluster, split);
  Ring ring(p.stages, stage_bytes(Rows, pieces * kPieceRows));
  ring.init(readers / kWarpSize);
  __syncthreads();

  if (warp == readers / kWarpSize) {
    if (elect_one()) load_steps<Rows>(p, ring, tile, steps, pieces);
    __syncwarp();
    if (p.cluster > 1) {
      cluster_sync_relaxed();
      cluster_sync_relaxed();
    }
    return;
  }

  Finisher<T> finisher(p.output, tile, p.tiles.columns, readers, split, p.cluster);
  float sums[Rows / 2] = {};
  multiply_steps<T>(sums, ring, steps.count, {uint32_t(warp / 4 * kPieceBytes), p.weight_axes.transposed},
                    {uint32_t(pieces * kPieceBytes), p.x_axes.transposed}, [&](int stage) {
                      if (lane == 0) ring.empty(stage).arrive();
                    });

  // The sums replace the stages, once every warp has read those.
  named_barrier_sync(1, readers);
  float* const shared = reinterpret_cast<float*>(dynamic_shared + kBarrierBytes);
  const int pitch = sums_pitch(pieces * kPieceRows);
  float* const own = shared + lane % 4 * 2 * pitch + warp * 16 + lane / 4;
#pragma unroll
  for (int i = 0; i < Rows / 2; ++i) own[(i / 4 * 8 + i % 2) * pitch + i / 2 % 2 * 8] = sums[i];
  p.cluster > 1 ? cluster_sync_shared() : named_barrier_sync(1, readers);
  finisher.finish(p.tiles.rows, pitch, p.cluster,
                  [&](int rank) { return rank == split ? shared : in_block(shared, rank); });
  // A block's shared memory must outlive the others' reads.
  if (p.cluster > 1) cluster_sync_relaxed();
}

}  // namespace

#define NK_CLUSTERED(rows)                                                                              \
  NK_16_BIT_KERNELS(clustered_matmul,                                                                   \
                    __launch_bounds__(2 * kWarpgroupSize + kWarpSize, rows <= kMaxSharingRows ? 2 : 1), \
                    multiply_tile, rows)
NK_CLUSTERED(16)
NK_CLUSTERED(32)
NK_CLUSTERED(64)
NK_CLUSTERED(96)
NK_CLUSTERED(128)
NK_CLUSTERED(160)

}  // namespace nk::matmul
#endif
