// The fused product of 16-bit activations and quantised weights, for every GPU.
//
// The weights are the MMA's left operand, so that they go from their tiles to the tensor cores through
// registers alone, and the rows of x are its width. Of a block's 2n bands, warp i takes bands i and n + i. In
// a gated product the first n are the gate's. Hopper multiplies with wgmma, and other GPUs with mma.sync.
//
// With split-K, the blocks of a Hopper cluster add up their sums through shared memory. Elsewhere a second
// kernel does.
#include "formats/tiles.cuh"
#include "ops/matmul/finish.cuh"
#include "primitives/barrier.cuh"
#include "primitives/mma.cuh"
#include "stages.cuh"

namespace nk::quantized {
namespace {

/// The left operands of a chunk's four steps.
using Operands = uint32_t[4][4];

/// Turns one tile of each of a warp's bands into left operands.
template <typename T, Codes Kind>
class Unpacker {
 public:
  /// Each of a row's four lanes decodes the scales of one group in each half of the tile.
  __device__ __forceinline__ Unpacker(const ProductParams& p, uint32_t header) {
    if constexpr (Kind != Codes::kPlain) {
      with_scales<Kind>(p.layout, [&](auto scales_of) {
#pragma unroll
        for (int side = 0; side < 2; ++side, header += StageLayout::padded_headers(p.warps, p.layout)) {
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            const GroupScales group =
                scales_of(&shared_at<uint8_t>(header), lane_index() / 4, half, threadIdx.x % 4);
            scales_[side][half] = RoundedScales<T, Kind>::of(group).word;
          }
        }
      });
    }
  }

  /// `first` and `second` are the addresses of the two bands' chunk number `chunk`.
  __device__ __forceinline__ void unpack(Operands& operands, uint32_t first, uint32_t second,
                                         int chunk) const {
    const int lane = lane_index();
    if constexpr (Kind == Codes::kPlain) {
#pragma unroll
      for (int step = 0; step < 4; ++step)
        load_matrices(operands[step], (lane & 8 ? second : first) +
                                          swizzled_offset<kBandRows>(lane % 8, 2 * step + lane / 16));
    } else {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const LaneCodes<Kind> codes(&shared_at<uint8_t>(side ? second : first), lane);
#pragma unroll
        for (int group = 0; group < 2; ++group) {
          const RoundedScales<T, Kind> scales{
              __shfl_sync(kAllLanes, scales_[side][chunk / 2], chunk % 2 * 2 + group, 4)};
#pragma unroll
          for (int pair = 0; pair < 4; ++pair) {
            const int step = 2 * group + pair / 2;
            operands[step][pair % 2 * 2 + side] = scales.weights(codes, step, pair % 2);
          }
        }
      }
    }
  }

 private:
  uint32_t scales_[2][2];
};

/// Adds the product of a chunk of weights and its panel of x. On Hopper it may still be running on return,
/// but the one before has ended.
template <typename T, int Rows>
__device__ __forceinline__ void multiply_chunk(float (&sums)[Rows / 2], Operands& operands, uint32_t stage,
                                               int panel) {
#if NK_HOPPER
  const WgmmaTile<Rows> x(stage);
#pragma unroll
  for (int step = 0; step < 4; ++step) pin_registers(operands[step]);
  wgmma_fence();
#pragma unroll
  for (int step = 0; step < 4; ++step) wgmma<T>(sums, operands[step], x.columns(4 * panel + step), true);
  wgmma_commit();
  // The largest tile has no registers for a second chunk's operands. Its warpgroups overlap each other.
  wgmma_wait<(Rows < kMaxRows)>();
#else
  const int lane = lane_index();
#pragma unroll
  for (int step = 0; step < 4; ++step) {
#pragma unroll
    for (int row = 0; row < Rows; row += 16) {
      uint32_t x[4];
      load_matrices(x, stage + swizzled_offset<Rows>(row + lane / 16 * 8 + lane % 8,
                                                     8 * panel + 2 * step + lane / 8 % 2));
      mma_16x8x16<T>(sums + row / 2, operands[step], x[0], x[1]);
      mma_16x8x16<T>(sums + row / 2 + 4, operands[step], x[2], x[3]);
    }
  }
#endif
}

template <typename T, int Rows, Codes Kind>
__device__ __forceinline__ void multiply_bands(const ProductParams& p, Stages& stages, int tiles,
                                               float (&sums)[Rows / 2]) {
  const int warp = warp_index();
  const uint32_t own_chunk = Rows * kStageColumns * 2 + warp * chunk_bytes(Kind);
  const uint32_t own_header = p.stage.headers + warp * p.layout.header_bytes;
  Operands operands[kStageChunks];
#pragma unroll 1
  for (; tiles > 0; --tiles) {
    uint32_t stage = stages.acquire<Kind>();
    const Unpacker<T, Kind> unpacker(p, stage + own_header);
#pragma unroll
    for (int chunk = 0; chunk < kTileChunks; ++chunk) {
      if (chunk == kStageChunks) stage = stages.acquire<Kind>();
      const int panel = chunk % kStageChunks;
      const uint32_t first = stage + own_chunk + panel * p.stage.chunk_stride;
      unpacker.unpack(operands[panel], first, first + p.warps * chunk_bytes(Kind), chunk);
      multiply_chunk<T, Rows>(sums, operands[panel], stage, panel);
      if (panel == 0) stages.release_previous();
    }
  }
#if NK_HOPPER
  wgmma_wait<0>();
  pin_registers(sums);
#endif
}

template <typename T, int Rows>
__device__ __forceinline__ void multiply_tile(const ProductParams& p) {
  const Work work(p);
  if (work.rows == 0) return;
  Stages stages(p, work);
  const int threads = p.warps * kWarpSize;
#if NK_HOPPER
  if (warp_index() >= p.warps) {
    if (Rows == kMaxRows) release_registers<32>();
    if (warp_index() > p.warps) return;
    stages.fill(p, work);
    if (p.splits > 1) cluster_sync_relaxed(), cluster_sync_relaxed();
    return;
  }
  if (Rows == kMaxRows) claim_registers<112>();
#endif

  float sums[Rows / 2] = {};
  const auto multiply = [&]<Codes Kind>() {
    multiply_bands<T, Rows, Kind>(p, stages, work.depth.count, sums);
  };
  p.layout.codes == Codes::kPlain ? multiply.template operator()<Codes::kPlain>()
                                  : with_codes(p.layout.codes, multiply);

  // The sums replace the stages, once every warp has read those.
  named_barrier_sync(1, threads);
  const int pitch = matmul::sums_pitch(p.warps * kWarpRows), split = blockIdx.x % p.splits;
  float* const shared = reinterpret_cast<float*>(dynamic_shared + matmul::kBarrierBytes);
  const bool is_merged_later = !NK_HOPPER && p.splits > 1;
  float* const own = (is_merged_later ? p.partial_sums + int64_t{blockIdx.x} * Rows * pitch : shared) +
                     threadIdx.x % 4 * 2 * pitch + threadIdx.x / 4;
#pragma unroll
  for (int i = 0; i < Rows / 2; ++i)
    own[(i / 4 * 8 + i % 2) * pitch + i / 2 % 2 * p.warps * kBandRows] = sums[i];
  if (is_merged_later) return;

  matmul::Finisher<T> finisher(p.output, work.tile, p.tiles.columns, threads, split, p.splits);
#if NK_HOPPER
  p.splits > 1 ? cluster_sync_shared() : named_barrier_sync(1, threads);
  finisher.finish(work.rows, pitch, p.splits,
                  [&](int rank) { return rank == split ? shared : in_block(shared, rank); });
  // A block's shared memory must outlive the others' reads.
  if (p.splits > 1) cluster_sync_relaxed();
#else
  __syncthreads();
  finisher.finish(work.rows, pitch, 1, [&](int) { return shared; });
#endif
}

/// The blocks that split a tile's depth here share its rows.
template <typename T>
__device__ __forceinline__ void merge_tile(const ProductParams& p) {
  let_next_kernel_start();
  const Work work(p);
  const int split = blockIdx.x % p.splits, pitch = matmul::sums_pitch(p.warps * kWarpRows);
  matmul::Finisher<T>(p.output, work.tile, p.tiles.columns, kMergeThreads, split, p.splits)
      .finish(work.rows, pitch, p.splits, [&](int rank) {
        return p.partial_sums + int64_t{blockIdx.x - split + rank} * p.tiles.rows * pitch;
      });
}

}  // namespace

#define NK_QUANTIZED_PRODUCT(rows)                                                                        \
  NK_16_BIT_KERNELS(quantized_product,                                                                    \
                    __launch_bounds__(product_threads(kArchitecture, rows, kMaxWarps), 1), multiply_tile, \
                    rows)
NK_QUANTIZED_PRODUCT(16)
NK_QUANTIZED_PRODUCT(32)
NK_QUANTIZED_PRODUCT(64)
NK_QUANTIZED_PRODUCT(128)
NK_16_BIT_KERNELS(quantized_merge, __launch_bounds__(kMergeThreads), merge_tile)

}  // namespace nk::quantized
