// Products of 16-bit activations and tiled weights, which are unpacked on their way to the tensor cores.
#pragma once

#include "formats/tiles.h"
#include "launch/gpu.h"
#include "ops/matmul/matmul.h"

namespace nk::quantized {

/// Some neighbouring rows of x and of the result, which all use one expert's weights.
struct ExpertRun {
  int expert, first_row, rows;
};

/// Makes a product a grouped one, whose weight and gate each hold every expert's rows in turn.
struct Grouping {
  /// In device memory. Those that are not needed have no rows, and none has more than `run_rows`.
  const ExpertRun* runs = nullptr;
  int run_count = 0, run_rows = 0, experts = 1;
};

/// A warp multiplies two bands.
inline constexpr int kMaxWarps = 16, kWarpRows = 2 * formats::kBandRows;
/// A stage of the pipeline holds half a tile's columns.
inline constexpr int kStageChunks = 2, kStageColumns = kStageChunks * formats::kCodeChunkColumns;

/// The offsets of a stage's parts. It starts with x, as a swizzled tile. Then come the first chunk of each
/// band, the second, and the headers, which only the first of a tile's two stages fills.
struct StageLayout {
  int chunks, chunk_stride, headers, bytes;

  StageLayout() = default;
  StageLayout(int rows, int warps, const formats::TileLayout& tiles)
      : chunks(rows * kStageColumns * 2),
        chunk_stride(2 * warps * formats::chunk_bytes(tiles.codes)),
        headers(chunks + kStageChunks * chunk_stride),
        bytes(ceil_div(headers + 2 * padded_headers(warps, tiles), 1024) * 1024) {}

  /// The bytes of the headers of each warp's first band. TMA writes to multiples of 128.
  NK_ANYWHERE static int padded_headers(int warps, const formats::TileLayout& tiles) {
    return ceil_div(warps * tiles.header_bytes, 128) * 128;
  }
};

/// Where one of each warp's two bands comes from: the gate and the weight, or else the weight both times.
struct BandSource {
  TensorMap headers, chunks;
  const uint8_t* bands;
};

struct ProductParams {
  TensorMap x_map;
  BandSource sources[2];
  const uint16_t* x;
  formats::TileLayout layout;
  StageLayout stage;
  matmul::Output output;
  matmul::Batch batch;
  matmul::TileOrder tiles;
  Grouping grouping;
  int64_t x_pitch, band_pitch;
  int depth, bands, warps, splits, stages;
  /// How many bytes of each band a block asks L2 for before the earlier kernels end.
  int prefetch_bytes;
  bool has_constant_weights;
  /// For split-K without clusters: [block][rows of a tile][pitch].
  float* partial_sums;
};

inline constexpr int kMaxRows = 128;

/// Hopper has one more warp, which loads. For the largest tile it has a whole warpgroup, whose registers the
/// others take.
constexpr int product_threads(Architecture architecture, int rows, int warps) {
  return warps * kWarpSize + (!architecture.is_hopper() ? 0 : rows == kMaxRows ? kWarpgroupSize : kWarpSize);
}

/// Variants: the rows of x in a tile.
NK_DECLARE_KERNEL(quantized_product, ProductParams)
inline constexpr int kMergeThreads = 256;
NK_DECLARE_KERNEL(quantized_merge, ProductParams)

/// x must be contiguous and 16-byte aligned, and the gate must have the weight's format. A plain weight is
/// contiguous, with multiples of 8 rows and columns. `request` may name a tile's size and the splits.
void multiply(Gpu& gpu, const matmul::Problem& problem, const formats::Packing& packing,
              const matmul::Tiling& request, const Grouping& grouping = {});

}  // namespace nk::quantized
