// The GEMMs of prefill: row-major activations times the transpose of tiled weights.
//
// An output tile has 128 rows. On Hopper the kernel is persistent: one producer thread fills a ring buffer
// through TMA while two consumer warpgroups run wgmma, and the tile's width is chosen to fill the GPU. On
// other GPUs a tile is 128 wide, and eight warps run mma.sync with double buffering. Both use the same
// epilogue.
#include "kernels.h"
#include "megakernel/common.cuh"
#include "primitives/relaxed.cuh"
#if NK_HOPPER
#include "primitives/tma.cuh"
#include "primitives/wgmma.cuh"
#endif

namespace nk::megakernel {
namespace {

constexpr int kTileRows = kProjectRows;
constexpr int kInputBytes = kTileRows * kPanelRowBytes;

/// The epilogue for the 16 x 64 accumulators, `sums[0..31]`, that a warp holds at `row` and `column` of the
/// output.
template <typename T>
__device__ __forceinline__ void finish(const Matrix& out, Epilogue epilogue, const float* sums, int row,
                                       int column) {
  const int quad_lane = lane_index() % 4;
#pragma unroll
  for (int half = 0; half < 2; ++half, sums += 2) {
    const int own_row = row + half * 8 + lane_index() / 4;
    const auto store = [&](int at, const uint4& words) {
      if (own_row >= out.rows || at >= out.columns) return;
      *reinterpret_cast<uint4*>(static_cast<T*>(out.data) + own_row * out.stride + at) = words;
    };
    uint32_t words[4];
    if (epilogue == Epilogue::kAddToFloat) {
      // Each element gets exactly one atomic add, so the result is deterministic.
      if (own_row >= out.rows || column >= out.columns) continue;
      float* target = static_cast<float*>(out.data) + own_row * out.stride + column + 2 * quad_lane;
#pragma unroll
      for (int i = 0; i < 8; ++i) add_relaxed(target + 8 * i, sums[4 * i], sums[4 * i + 1]);
    } else if (epilogue == Epilogue::kSwiGlu) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        words[i] = pack_pair<T>(silu(sums[8 * i]) * sums[8 * i + 1], silu(sums[8 * i + 4]) * sums[8 * i + 5]);
      }
      // Word i then holds this lane's outputs i and i + 4.
      quad_transpose(words);
      store(column / 2 + 8 * quad_lane,
            {__byte_perm(words[0], words[1], 0x5410), __byte_perm(words[2], words[3], 0x5410),
             __byte_perm(words[0], words[1], 0x7632), __byte_perm(words[2], words[3], 0x7632)});
    } else {
#pragma unroll
      for (int first = 0; first < 8; first += 4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) words[i] = pack_pair<T>(sums[4 * (first + i)], sums[4 * (first + i) + 1]);
        quad_transpose(words);
        store(column + 8 * (first + quad_lane), {words[0], words[1], words[2], words[3]});
      }
    }
  }
}

#if NK_HOPPER

template <int Width>
struct Pipeline {
  static constexpr int kStageBytes = project_stage_bytes(Width);
  static constexpr int kStages = hopper_project_stages(Width);

  char stages[kStages][kStageBytes];
  Barrier full[kStages], free[kStages];
};

template <typename T, int Width>
__device__ __forceinline__ void project_tiles(const HopperProjectParams& p) {
  const auto& [x, weights, out, epilogue, row_tiles, tiles, panels] = p;
  using Shared = Pipeline<Width>;
  static_assert(sizeof(Shared) == hopper_project_bytes(Width));
  const uint32_t base = shared_base();
  Shared& shared = shared_at<Shared>(base);
  if (threadIdx.x < Shared::kStages) {
    shared.full[threadIdx.x].init(1);
    shared.free[threadIdx.x].init(2 * kWarpgroupSize / kWarpSize);
    fence_barrier_init();
  }
  __syncthreads();
  let_next_kernel_start();
  const int warp = warp_index();
  RingPosition<Shared::kStages> at;

  if (warp >= 8) {
    release_registers<40>();
    if (warp > 8 || !elect_one()) return;
    prefetch_tensor_map(x);
    prefetch_tensor_map(weights);
    wait_for_earlier_kernels();
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const int row = row_tiles.remainder(tile) * kTileRows,
                group = row_tiles.quotient(tile) * (Width / kGroupRows);
      for (int panel = 0; panel < panels; ++panel, at.advance()) {
        shared.free[at.stage].wait(at.parity ^ 1);
        Barrier& full = shared.full[at.stage];
        const uint32_t stage = base + at.stage * Shared::kStageBytes;
        full.arrive_expecting(Shared::kStageBytes);
        tma_load(stage, x, full, int2{panel * kPanelColumns, row});
        tma_load(stage + kInputBytes, weights, full, int4{0, 2 * panel, group, 0});
      }
    }
  } else {
    claim_registers<232>();
    wait_for_earlier_kernels();
    float sums[Width / 2] = {};
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      int previous = 0, panel = 0;
      pin_registers(sums);
      do {
        const uint32_t stage = base + at.stage * Shared::kStageBytes;
        const WgmmaTile<kTileRows> left(stage + warp / 4 * kWgmmaRows * kPanelRowBytes);
        const WgmmaTile<Width> right(stage + kInputBytes);
        shared.full[at.stage].wait(at.parity);
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < kPanelColumns / 16; ++step) {
          wgmma<T>(sums, left.columns(step), right.columns(step), panel > 0 || step > 0);
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (panel > 0 && lane_index() == 0) shared.free[previous].arrive();
        previous = at.stage;
        at.advance();
      } while (++panel < panels);
      wgmma_wait<0>();
      pin_registers(sums);
      if (lane_index() == 0) shared.free[previous].arrive();
      const int row = row_tiles.remainder(tile) * kTileRows + warp * 16,
                column = row_tiles.quotient(tile) * Width;
#pragma unroll
      for (int i = 0; i < Width; i += 64) finish<T>(out, epilogue, sums + i / 2, row, column + i);
    }
  }
}

#else

constexpr int kThreads = kPortableProjectThreads;
constexpr int kStageBytes = project_stage_bytes(kTileRows);

/// The warps form a 4 x 2 grid, and each computes 32 x 64 of the output tile.
template <typename T>
__device__ __forceinline__ void project_tile(const PortableProjectParams& p) {
  const Matrix &out = p.out, &x = p.x, &weights = p.weights;
  follow_earlier_kernels();
  const uint32_t base = shared_base();
  const int first_row = blockIdx.x * kTileRows, first_column = blockIdx.y * kTileRows;
  const int lane = lane_index(), warp_row = warp_index() % 4 * 32, warp_column = warp_index() / 4 * 64;
  const int panels = x.columns / kPanelColumns;
  const auto load = [&](int panel) {
    const uint32_t stage = base + panel % 2 * kStageBytes;
#pragma unroll
    for (int i = 0; i < kTileRows; i += kThreads / 8) {
      const int row = i + threadIdx.x / 8, chunk = threadIdx.x % 8;
      const int column = panel * kPanelColumns + chunk * kChunkColumns;
      const uint32_t target = stage + swizzled_offset<kTileRows>(row, chunk);
      copy_async_16(target,
                    static_cast<const T*>(x.data) + min(first_row + row, x.rows - 1) * x.stride + column);
      copy_async_16(target + kInputBytes,
                    static_cast<const T*>(weights.data) +
                        tiled_index(min(first_column + row, weights.rows - 1), column, x.columns));
    }
    copy_async_commit();
  };

  float sums[2][32] = {};
  load(0);
  for (int panel = 0; panel < panels; ++panel) {
    copy_async_wait<0>();
    __syncthreads();
    if (panel + 1 < panels) load(panel + 1);
    const uint32_t stage = base + panel % 2 * kStageBytes;
#pragma unroll
    for (int chunk = 0; chunk < 8; chunk += 2) {
      uint32_t left[2][4], right[4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load_matrices(left[i],
                      stage + swizzled_offset<kTileRows>(warp_row + i * 16 + lane % 16, chunk + lane / 16));
      }
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int row = warp_column + pair * 16 + lane / 16 * 8 + lane % 8;
        load_matrices(right, stage + kInputBytes + swizzled_offset<kTileRows>(row, chunk + lane / 8 % 2));
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          mma_16x8x16<T>(sums[i] + pair * 8, left[i], right[0], right[1]);
          mma_16x8x16<T>(sums[i] + pair * 8 + 4, left[i], right[2], right[3]);
        }
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 2; ++i)
    finish<T>(out, p.epilogue, sums[i], first_row + warp_row + i * 16, first_column + warp_column);
}

#endif

}  // namespace

#if NK_HOPPER
NK_16_BIT_KERNELS(hopper_project, __launch_bounds__(kHopperProjectThreads, 1), project_tiles, 64)
NK_16_BIT_KERNELS(hopper_project, __launch_bounds__(kHopperProjectThreads, 1), project_tiles, 128)
NK_16_BIT_KERNELS(hopper_project, __launch_bounds__(kHopperProjectThreads, 1), project_tiles, 192)
NK_16_BIT_KERNELS(hopper_project, __launch_bounds__(kHopperProjectThreads, 1), project_tiles, 256)
#else
NK_16_BIT_KERNELS(portable_project, __launch_bounds__(kThreads, kArchitecture.sm >= 80 ? 2 : 1), project_tile)
#endif

}  // namespace nk::megakernel
