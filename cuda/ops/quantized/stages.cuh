// The ring of stages through which product.cu reads x and the weights. On Hopper one more warp fills it
// through TMA. On other GPUs all threads do, with asynchronous copies.
#pragma once

#include "launch/kernel.cuh"
#include "primitives/dynamic_shared.cuh"
#include "product.h"
#if NK_HOPPER
#include "ops/matmul/pipeline.cuh"
#endif

namespace nk::quantized {

using namespace formats;

/// A block's part of the product.
struct Work {
  matmul::Tile tile;
  /// In tiles of the weights.
  matmul::StepRange depth;
  int rows, first_band;

  __device__ __forceinline__ explicit Work(const ProductParams& p)
      : tile(p.tiles.locate(blockIdx.x / p.splits)),
        depth(ceil_div(p.depth, kTileColumns), p.splits, blockIdx.x % p.splits),
        rows(min(p.tiles.rows, p.output.rows - tile.row)),
        first_band(tile.column / kBandRows) {
    tile.batch = p.batch;
    if (!p.grouping.runs) return;
    wait_for_earlier_kernels();
    const ExpertRun run = p.grouping.runs[tile.row / p.grouping.run_rows];
    const int skipped = tile.row % p.grouping.run_rows;
    tile.row = run.first_row + skipped, rows = max(0, min(p.tiles.rows, run.rows - skipped));
    first_band += run.expert * (p.output.columns / kBandRows);
  }

  /// The first (`side` 0) or second band of a warp, in that side's source.
  __device__ __forceinline__ int band(const ProductParams& p, int side, int warp) const {
    return first_band + warp + (p.output.gated ? 0 : side * p.warps);
  }

  /// The same band's address. Past the last band, any will do.
  __device__ __forceinline__ const uint8_t* band_at(const ProductParams& p, int side, int warp) const {
    return p.sources[side].bands + min(band(p, side, warp), p.bands - 1) * p.band_pitch;
  }
};

#if NK_HOPPER

class Stages {
 public:
  /// All threads call this.
  __device__ __forceinline__ Stages(const ProductParams& p, const Work&) : ring_(p.stages, p.stage.bytes) {
    ring_.init(p.warps);
    __syncthreads();
  }

  /// The loading warp's whole job.
  __device__ __forceinline__ void fill(const ProductParams& p, const Work& work) {
    const int first = 2 * work.depth.first, end = first + 2 * work.depth.count;
    const bool leads = elect_one();
    if (leads) {
      prefetch_tensor_map(p.x_map);
      for (const BandSource& source : p.sources)
        prefetch_tensor_map(source.chunks), prefetch_tensor_map(source.headers);
    }

    const int early_end = p.has_constant_weights ? min(end, first + p.stages) : first;
    matmul::Ring early = ring_;
    if (leads) {
#pragma unroll 1
      for (int step = first; step < early_end; ++step, early.advance()) load_weights(p, work, early, step);
    }
    prefetch(p, work, early_end / 2, end / 2);
    wait_for_earlier_kernels();
#pragma unroll 1
    for (int step = first; step < end; ++step, ring_.advance()) {
      // Any earlier, and the next kernel's prefetches would slow this one's loads.
      if (step == end - 1) let_next_kernel_start();
      if (leads) {
        if (step >= early_end) load_weights(p, work, ring_, step);
#pragma unroll
        for (int chunk = 0; chunk < kStageChunks; ++chunk) {
          tma_load(ring_.address() + chunk * (p.stage.chunks / kStageChunks), p.x_map,
                   ring_.full(ring_.stage()),
                   int2{step * kStageColumns + chunk * kPanelColumns, work.tile.row});
        }
      }
      __syncwarp();
    }
  }

  /// Waits for the next stage, and gives its address.
  template <Codes Kind>
  __device__ __forceinline__ uint32_t acquire() {
    ring_.wait_until_full();
    previous_ = current_;
    current_ = ring_.stage();
    const uint32_t address = ring_.address();
    ring_.advance();
    return address;
  }

  /// Says that this warp is done with the stage before the one that it acquired last.
  __device__ __forceinline__ void release_previous() {
    if (previous_ >= 0 && lane_index() == 0) ring_.empty(previous_).arrive();
  }

 private:
  /// Each lane asks L2 for the start of one band's tiles from `first` up to `end`.
  __device__ __forceinline__ static void prefetch(const ProductParams& p, const Work& work, int first,
                                                  int end) {
    const int lane = lane_index(), start = first * p.layout.tile_bytes;
    const int bytes = min(p.prefetch_bytes, min(end * p.layout.tile_bytes, p.layout.band_bytes) - start);
    if (lane / 2 < p.warps && p.layout.codes != Codes::kPlain && bytes > 0)
      prefetch_l2(work.band_at(p, lane % 2, lane / 2) + start, bytes);
  }

  /// The tensor maps count 16-bit words. Whatever lies past a matrix's edge arrives as zeros.
  __device__ __forceinline__ static void load_weights(const ProductParams& p, const Work& work,
                                                      const matmul::Ring& ring, int step) {
    const int header_bytes = step % 2 ? 0 : p.layout.header_bytes, size = chunk_bytes(p.layout.codes);
    Barrier& full = ring.begin_filling(p.stage.headers + 2 * p.warps * header_bytes);
    const bool is_plain = p.layout.codes == Codes::kPlain;
    const int tile = step / 2 * p.layout.tile_bytes;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int band = work.band(p, side, 0);
      if (header_bytes > 0) {
        tma_load(ring.address() + p.stage.headers + side * StageLayout::padded_headers(p.warps, p.layout),
                 p.sources[side].headers, full, int2{tile / 2, band});
      }
#pragma unroll
      for (int chunk = 0; chunk < kStageChunks; ++chunk) {
        const int in_tile = p.layout.header_bytes + (step % 2 * kStageChunks + chunk) * size;
        tma_load(ring.address() + p.stage.chunks + chunk * p.stage.chunk_stride + side * p.warps * size,
                 p.sources[side].chunks, full,
                 is_plain ? int2{step * kStageColumns + chunk * kPanelColumns, band * kBandRows}
                          : int2{(tile + in_tile) / 2, band});
      }
    }
  }

  matmul::Ring ring_;
  int previous_ = -1, current_ = -1;
};

#else

class Stages {
 public:
  __device__ __forceinline__ Stages(const ProductParams& p, const Work& work)
      : p_(p),
        x_(p.x + work.tile.row * p.x_pitch),
        bands_{work.band_at(p, 0, warp_index()), work.band_at(p, 1, warp_index())},
        rows_(work.rows),
        step_(2 * work.depth.first),
        end_(step_ + 2 * work.depth.count) {
    follow_earlier_kernels();
  }

  /// Waits for the next stage, and gives its address. It also refills the one before.
  template <Codes Kind>
  __device__ __forceinline__ uint32_t acquire() {
    if (reading_ < 0) {
#pragma unroll 1
      for (int i = 0; i < p_.stages - 1; ++i) load<Kind>(i);
    }
    p_.stages >= 4 ? copy_async_wait<2>() : p_.stages == 3 ? copy_async_wait<1>() : copy_async_wait<0>();
    __syncthreads();
    load<Kind>(reading_ < 0 ? p_.stages - 1 : reading_);
    reading_ = reading_ + 1 == p_.stages ? 0 : reading_ + 1;
    return shared_base() + reading_ * p_.stage.bytes;
  }

  __device__ __forceinline__ void release_previous() {}

 private:
  template <Codes Kind>
  __device__ __forceinline__ void load(int index) {
    if (step_ < end_) {
      const uint32_t stage = shared_base() + index * p_.stage.bytes;
      load_x(stage);
      load_band<Kind>(stage, 0);
      load_band<Kind>(stage, 1);
    }
    ++step_;
    copy_async_commit();
  }

  /// A row that does not exist is left as it is, since it reaches no other row's sums.
  __device__ __forceinline__ void load_x(uint32_t stage) const {
    const int chunk = threadIdx.x % 16, column = step_ * kStageColumns + chunk * kChunkColumns;
    stage += chunk / 8 * (p_.stage.chunks / kStageChunks);
#pragma unroll 1
    for (int row = threadIdx.x / 16; row < rows_; row += blockDim.x / 16)
      copy_async_16(stage + swizzled_offset<0>(row, chunk), x_ + row * p_.x_pitch + column,
                    column < p_.depth);
  }

  template <Codes Kind>
  __device__ __forceinline__ void load_band(uint32_t stage, int side) const {
    constexpr int kSize = chunk_bytes(Kind);
    const int header_bytes = p_.layout.header_bytes, warp = threadIdx.x / kWarpSize, own = lane_index() * 16;
    const int tile = step_ / 2 * p_.layout.tile_bytes;
    if (step_ % 2 == 0 && own < header_bytes) {
      copy_async_16(stage + p_.stage.headers + side * StageLayout::padded_headers(p_.warps, p_.layout) +
                        warp * header_bytes + own,
                    bands_[side] + tile + own);
    }
    stage += p_.stage.chunks + (side * p_.warps + warp) * kSize;
#pragma unroll
    for (int pass = 0; pass < kStageChunks * kSize; pass += kWarpSize * 16) {
      const int at = pass + own, chunk = at / kSize, in_chunk = at % kSize;
      if (chunk >= kStageChunks) break;
      const uint32_t target = stage + chunk * p_.stage.chunk_stride;
      if constexpr (Kind == Codes::kPlain) {
        const int row = in_chunk / kPanelRowBytes, piece = lane_index() % 8;
        const int column = step_ * kStageColumns + chunk * kPanelColumns + piece * kChunkColumns;
        copy_async_16(target + swizzled_offset<0>(row, piece),
                      bands_[side] + 2 * (int64_t{row} * p_.depth + column), column < p_.depth);
      } else {
        const int source = tile + header_bytes + step_ % 2 * kStageChunks * kSize + at;
        copy_async_16(target + in_chunk, bands_[side] + source, source < p_.layout.band_bytes);
      }
    }
  }

  const ProductParams& p_;
  const uint16_t* const x_;
  const uint8_t* const bands_[2];
  const int rows_;
  int step_, end_, reading_ = -1;
};

#endif

}  // namespace nk::quantized
