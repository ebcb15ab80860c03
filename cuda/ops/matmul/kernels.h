// The matmul kernels' parameters, and the sizes on which the host and the device must agree.
#pragma once

#include "problem.h"

namespace nk::matmul {

// The tensor-core kernels walk the depth in steps of 64. A step of a factor is made of pieces: 64 of its
// rows, as one swizzled panel. A piece lies in shared memory as it does in global memory, so the lines of a
// transposed factor's piece run along the rows, and the tensor-core instructions transpose it.
inline constexpr int kStepDepth = 64;
inline constexpr int kPieceRows = 64;
inline constexpr int kPieceBytes = kPieceRows * kPanelRowBytes;

// A tile has `rows` of x and `columns` rows of weights. In a gated product, the first half of those columns
// is the gate's and the second the weight's, so the tile covers half as many columns of the result.

NK_ANYWHERE constexpr int stage_bytes(int rows, int columns) { return (rows + columns) * kPanelRowBytes; }

/// Float32 sums wait for the epilogue in rows of this many, which avoids bank conflicts.
NK_ANYWHERE constexpr int sums_pitch(int columns) { return columns + 4; }
NK_ANYWHERE constexpr int sums_bytes(int rows, int columns) { return rows * sums_pitch(columns) * 4; }

/// Where a tile starts in the result.
struct Tile {
  Batch batch;
  int row, column;
};

/// Numbers the tiles. Within a matrix they go down the columns of a band of `band` tile rows, so that the
/// tiles that run together share rows of both factors in L2.
struct TileOrder {
  /// A tile's size in the result.
  int rows, columns;
  unsigned row_tiles, column_tiles, band, inner_batches, count;

  NK_ANYWHERE Tile locate(unsigned index) const {
    const unsigned batch = index / (row_tiles * column_tiles), in_matrix = index % (row_tiles * column_tiles);
    const unsigned top = in_matrix / (band * column_tiles) * band, in_band = in_matrix - top * column_tiles;
    const unsigned height = row_tiles - top < band ? row_tiles - top : band;
    return {{int(batch % inner_batches), int(batch / inner_batches)},
            int(top + in_band % height) * rows,
            int(in_band / height) * columns};
  }
};

/// The steps that one of the blocks of a split-K product takes.
struct StepRange {
  int first, count;

  NK_ANYWHERE StepRange(int steps, int splits, int split)
      : first(steps / splits * split + (split < steps % splits ? split : steps % splits)),
        count(steps / splits + (split < steps % splits)) {}
};

/// How coordinates in a batch of matrices become those of its tensor map.
struct MapAxes {
  bool transposed;
  /// False along a batch axis on which the matrix repeats.
  bool inner_batch, outer_batch;
  /// The panels of 64 along the depth that one box holds. Several take the place of the inner batch axis.
  int panels;
};

struct HopperParams {
  TensorMap x, weight, gate, out;
  MapAxes x_axes, weight_axes;
  Output output;
  TileOrder tiles;
  int steps, stages;
  /// The blocks of a cluster: see each kernel.
  int cluster;
  /// The rest is for the clustered kernel. Its cluster's blocks either split the depth, or are two that share
  /// their weights.
  int splits, sharers;
  /// A stage holds this many rows of weights, and then of x, of which TMA fills `x_box_rows`.
  int stage_columns, stage_rows, x_box_rows;
  /// Before earlier kernels end, a block loads its weights up to the first of these steps, and asks L2 for
  /// them up to the second.
  int early_steps, prefetch_steps;
  /// The next kernel may start when this many steps are left to load.
  int lead_steps;
  /// Whether L2 drops the weights before other data, which saves up to a tenth of the time.
  bool evicts_weights_first;
};

/// The barriers come first in a Hopper kernel's shared memory.
inline constexpr int kBarrierBytes = 1024;
inline constexpr int kMaxStages = 32;
inline constexpr int kMaxCluster = 8;

inline constexpr int kPersistentRows = 128;
inline constexpr int kPersistentThreads = 3 * kWarpgroupSize;
/// Each of the eight multiplying warps stores 16 x 64 results at a time, through buffers of its own.
inline constexpr int kStoreRows = 16;
inline constexpr int kStoreBuffers = 2;
inline constexpr int kStoreBytes = kStoreRows * kPanelRowBytes;

/// A tile of the clustered kernel has a multiple of `kTileUnit` columns, and a warpgroup for each 64 of them.
inline constexpr int kTileUnit = 8;
/// Its variants take tiles of up to this many rows. The short one has 96 registers a thread, and the tall one
/// 128, which limits a block's columns. Two blocks share a multiprocessor only if they are short and narrow.
inline constexpr int kShortRows = 136, kTallRows = 192;
inline constexpr int kMaxColumns = 256, kMaxTallColumns = 192, kMaxSharingColumns = 128;
/// What a tile's rows are a multiple of.
NK_ANYWHERE constexpr int row_unit(int rows) { return rows <= kShortRows ? kTileUnit : 2 * kTileUnit; }
/// One warp loads the weights, and another x.
inline constexpr int kLoaderThreads = 2 * kWarpSize;
NK_ANYWHERE constexpr int clustered_threads(int columns) {
  return ceil_div(columns, kPieceRows) * kWarpgroupSize + kLoaderThreads;
}

/// The columns that a tile's warpgroups compute. Those past the tile's own are never used.
NK_ANYWHERE constexpr int whole_pieces(int columns) { return ceil_div(columns, kPieceRows) * kPieceRows; }

/// Variants: the tile's columns.
NK_DECLARE_KERNEL(persistent_matmul, HopperParams)
/// Variants: `kShortRows` and `kTallRows`.
NK_DECLARE_KERNEL(clustered_matmul, HopperParams)

/// The tiles of the kernels that run on every GPU.
inline constexpr int kPortableColumns = 128;
/// Their sums pass through shared memory this many rows at a time, since sm_75 has no room for more.
inline constexpr int kFinishRows = 64;

struct PortableParams {
  Matrices x, weight, gate;
  Output output;
  TileOrder tiles;
  int depth, splits;
  bool x_transposed, weight_transposed;
  /// With several splits, the sums of each: [tile][split][row][sums_pitch].
  float* partial_sums;
};

inline constexpr int kMmaThreads = 128;
NK_ANYWHERE constexpr int mma_stages(Architecture architecture, int rows) {
  return architecture.sm < 80 ? 2 : rows == 128 ? 3 : 4;
}

inline constexpr int kScalarThreads = 256;
inline constexpr int kScalarStepDepth = 16;
inline constexpr int kScalarBytes = sums_bytes(kFinishRows, kPortableColumns);

inline constexpr int kDotsThreads = 128;
inline constexpr int kDotsColumns = 8;
/// Each thread takes four elements of a step.
inline constexpr int kDotsStepDepth = 4 * kDotsThreads;
NK_ANYWHERE constexpr int dots_bytes(int rows) { return kDotsThreads / kWarpSize * rows * kDotsColumns * 4; }

inline constexpr int kMergeThreads = 128;
inline constexpr int kMergeRows = 16;

/// Variants: the tile's rows.
NK_DECLARE_KERNEL(mma_matmul, PortableParams)
NK_DECLARE_KERNEL(scalar_matmul, PortableParams)
NK_DECLARE_KERNEL(dots_matmul, PortableParams)
/// Adds up `partial_sums` and applies the epilogue.
NK_DECLARE_KERNEL(merge_matmul, PortableParams)

/// Copies a factor of any strides to one with aligned rows.
struct RepackParams {
  Matrices from, to;
  int rows, depth, inner_batches;
  /// The 16-byte chunks of all the copy's rows.
  int64_t chunks;
};

inline constexpr int kRepackThreads = 256;
NK_DECLARE_KERNEL(repack_factor, RepackParams)

}  // namespace nk::matmul
