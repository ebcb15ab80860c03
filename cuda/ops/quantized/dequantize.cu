// A warp unpacks one tile's columns of 8 rows of the result. Four lanes share a row, so the rows may come
// from different bands.
#include "dequantize.h"
#include "formats/tiles.cuh"
#include "launch/kernel.cuh"
#include "primitives/warp.cuh"

namespace nk::quantized {
namespace {

using namespace formats;

/// Stores a group of a row, of which each of four lanes has every fourth pair.
template <typename T>
__device__ __forceinline__ void store_group(T* group, const float2 (&pairs)[4], bool exists) {
  uint32_t words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = pack_pair<T>(pairs[i].x, pairs[i].y);
  quad_transpose(words);
  if (exists) reinterpret_cast<uint4*>(group)[threadIdx.x % 4] = {words[0], words[1], words[2], words[3]};
}

__device__ __forceinline__ void unpack_tile(const Params& p) {
  follow_earlier_kernels();
  const unsigned warp = blockIdx.x * (kThreads / kWarpSize) + warp_index();
  const unsigned tiles = ceil_div(p.columns, kTileColumns), tile = warp % tiles, t = threadIdx.x % 4;
  const int64_t index = int64_t{warp / tiles} * kBandRows + lane_index() / 4;
  const bool exists = index < p.rows;
  const int64_t found = exists ? p.row(index) : -1, row = max(found, int64_t{0});
  const uint8_t* header = p.bytes + row / kBandRows * p.pitch + tile * p.layout.tile_bytes;
  const int in_band = row % kBandRows, first = tile * kTileColumns;
  const bool stores_runs = p.element != Element::kFloat32 && !p.packing.column_order &&
                           reinterpret_cast<uintptr_t>(p.out) % 16 == 0;

  with_codes(p.layout.codes, [&]<Codes Kind>() {
    LaneCodes<Kind> codes[kTileChunks] = {};
#pragma unroll
    for (int i = 0; i < kTileChunks; ++i) {
      if (found >= 0 && first + i * kCodeChunkColumns < p.columns)
        codes[i] = {header + p.layout.header_bytes + i * chunk_bytes(Kind), int(4 * in_band + t)};
    }
#pragma unroll 1
    for (int chunk = 0; chunk < kTileChunks; ++chunk) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int group = 2 * chunk + half, column = first + group * kGroupColumns;
        if (column >= p.columns) return;
        GroupScales scales{};
        if (found >= 0)
          with_scales<Kind>(p.layout, [&](auto of) { scales = of(header, in_band, group / 4, group % 4); });
        float2 pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) pairs[i] = exact_pair(codes[0], 2 * half + i / 2, i % 2, scales);
        const int64_t at = index * p.columns + column;
        if (stores_runs) {
          p.element == Element::kFloat16 ? store_group(static_cast<Half*>(p.out) + at, pairs, exists)
                                         : store_group(static_cast<BFloat16*>(p.out) + at, pairs, exists);
        } else if (exists) {
#pragma unroll
          for (int i = 0; i < 8; ++i)
            p.write(index, column + i / 2 * 8 + 2 * t + i % 2, i % 2 ? pairs[i / 2].y : pairs[i / 2].x);
        }
      }
#pragma unroll
      for (int i = 0; i + 1 < kTileChunks; ++i) codes[i] = codes[i + 1];
    }
  });
}

}  // namespace

NK_KERNEL(dequantize, __launch_bounds__(kThreads), unpack_tile)

}  // namespace nk::quantized
