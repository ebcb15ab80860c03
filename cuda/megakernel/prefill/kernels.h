// The kernels of loading and prefill, with their parameters and launch shapes.
#pragma once

#include <algorithm>

#include "megakernel/megakernel.h"
#include "megakernel/ring.h"

namespace nk::megakernel {

// rows.cu

inline constexpr int kRowThreads = 4 * kWarpSize;

struct PackParams {
  Matrix weights, source;
  Element source_element;
  const int *rows, *columns;
  int first_row;
};

struct CompactParams {
  uint16_t* copy;
  RowBound* bounds;
  Matrix weights;
};

struct EmbedParams {
  Matrix out, embedding;
  const int* tokens;
};

struct NormalizeParams {
  Matrix out;
  const float *x, *weight;
  Norm norm;
};

struct PrepareAttentionParams {
  Matrix projected;
  void* cache;
  const float *norms, *frequencies;
  AttentionShape shape;
  int first_position;
};

struct GateAttentionParams {
  Matrix mixed, projected;
  int gate_row;
};

NK_DECLARE_KERNEL(pack_weights, PackParams)
NK_DECLARE_KERNEL(compact_head, CompactParams)
NK_DECLARE_KERNEL(embed, EmbedParams)
NK_DECLARE_KERNEL(normalize, NormalizeParams)
/// The variant's size is the head size.
NK_DECLARE_KERNEL(prepare_attention, PrepareAttentionParams)
NK_DECLARE_KERNEL(gate_attention, GateAttentionParams)

// project.cu

/// The number of output rows (tokens) in a GEMM tile.
inline constexpr int kProjectRows = 128;
/// A pipeline stage holds 64 columns (one panel) of the tile's activations, and of `width` rows of weights.
constexpr int project_stage_bytes(int width) { return (kProjectRows + width) * kPanelRowBytes; }

inline constexpr int kHopperProjectThreads = 3 * kWarpgroupSize;
constexpr int hopper_project_stages(int width) {
  return std::min(8, 225 * 1024 / project_stage_bytes(width));
}
/// Each stage has two barriers.
constexpr int hopper_project_bytes(int width) {
  return hopper_project_stages(width) * (project_stage_bytes(width) + 16);
}

struct HopperProjectParams {
  TensorMap x, weights;
  Matrix out;
  Epilogue epilogue;
  Divisor row_tiles;
  int tiles, panels;
};

inline constexpr int kPortableProjectThreads = 8 * kWarpSize;

struct PortableProjectParams {
  Matrix out, x, weights;
  Epilogue epilogue;
};

/// The variant's size is the width of a tile.
NK_DECLARE_KERNEL(hopper_project, HopperProjectParams)
NK_DECLARE_KERNEL(portable_project, PortableProjectParams)

// delta.cu

/// The tokens that the chunked delta rule takes at a time.
inline constexpr int kChunk = 64;
/// The bytes that `delta_prepare` passes to `delta_scan` for one chunk of one head: three ring slots.
inline constexpr int kPacketBytes = 3 * kSlotBytes;
inline constexpr int kPrepareWarps = 8;
inline constexpr int kPrepareSharedBytes = 2 * kSlotBytes + 2 * kChunk * sizeof(float);
inline constexpr int kScanWarps = 2;
inline constexpr int kScanColumns = kScanWarps * 16;
inline constexpr int kFinishThreads = 256;

constexpr int scan_threads(Architecture architecture) {
  return (kScanWarps + writer_warps(architecture)) * kWarpSize;
}

struct DeltaParams {
  DeltaShape shape;
  int tokens;
  const void* projected;
  void* mixed;
  float* state;
  const float *constants, *norm;
  void* packets;
  /// The number of slots in the scan's ring buffer.
  int slots;
};

NK_DECLARE_KERNEL(delta_prepare, DeltaParams)
NK_DECLARE_KERNEL(delta_scan, DeltaParams)
NK_DECLARE_KERNEL(delta_finish, DeltaParams)

}  // namespace nk::megakernel
