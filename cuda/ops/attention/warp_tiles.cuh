// The loads and the two GEMMs (Q K^T and P V) that the portable and decode kernels share, on swizzled tiles.
#pragma once

#include <type_traits>

#include "epilogue.cuh"
#include "primitives/mma.cuh"
#include "primitives/shared_memory.cuh"

namespace nk::attention {

/// Eight neighbouring threads copy one row, a panel at a time.
inline constexpr int kThreadsPerRow = 8;

/// Starts this thread's part of copying a row into a tile. A row that is not `valid`, and any columns past
/// the head size, are filled with zeros.
template <int Rows, int Size>
__device__ __forceinline__ void copy_row(const Params& p, uint32_t tile_address, int row,
                                         const uint16_t* source, bool valid) {
  const int chunk = threadIdx.x % kThreadsPerRow;
  const uint32_t destination = tile_address + swizzled_offset<Rows>(row, chunk);
#pragma unroll
  for (int panel = 0; panel < Size / kPanelColumns; ++panel) {
    const int column = panel * kPanelColumns + chunk * kChunkColumns;
    copy_async_16(destination + panel * Rows * kPanelRowBytes, source + column,
                  valid && column < p.head_size);
  }
}

/// `Threads` neighbouring threads start copying a tile's queries.
template <int Rows, int Size, int Threads>
__device__ __forceinline__ void copy_queries(const Params& p, const Tile& tile, uint32_t address) {
#pragma unroll
  for (int pass = 0; pass < Rows; pass += Threads / kThreadsPerRow) {
    const int offset = pass + (Threads == kWarpSize ? lane_index() : threadIdx.x) / kThreadsPerRow;
    const int row = tile.first_row + offset;
    copy_row<Rows, Size>(p, address, offset, row_pointer(p.q, place_row(p, tile, row)), tile.has_row(row));
  }
}

/// Where a key's row lies in K and V.
struct KeyPlace {
  int batch, row;
  bool valid;
};

__device__ __forceinline__ KeyPlace place_key(const Params& p, const Tile& tile, int key, bool wanted) {
  if (!p.pages.data) return {tile.kv_batch, key, wanted};
  const int index = p.page_size.quotient(key);
  const int page = wanted ? p.pages.data[tile.sequence * p.pages.stride + index] : -1;
  return {page, key - index * p.pages.page_size, unsigned(page) < unsigned(p.pages.page_count)};
}

/// `Threads` neighbouring threads start copying a step's rows of K or V.
template <int Keys, int Size, int Threads>
__device__ __forceinline__ void copy_keys(const Params& p, const Tile& tile, const Step& step,
                                          const Operand& operand, uint32_t address) {
  constexpr int kRowsPerPass = Threads / kThreadsPerRow;
  constexpr int kPasses = Keys / kRowsPerPass;
  const int first = threadIdx.x % Threads / kThreadsPerRow;
  const int key = step.start + first;
  if (!p.pages.data) {
    const uint16_t* source = row_pointer(operand, tile.kv_batch, key, tile.kv_head);
#pragma unroll
    for (int row = 0; row < Keys; row += kRowsPerPass, source += kRowsPerPass * operand.row_stride) {
      copy_row<Keys, Size>(p, address, first + row, source, key + row >= step.begin);
    }
    return;
  }
  // All the page-table look-ups go first, so that their latencies overlap.
  KeyPlace places[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    places[pass] = place_key(p, tile, key + pass * kRowsPerPass, key + pass * kRowsPerPass >= step.begin);
  }
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const KeyPlace& place = places[pass];
    copy_row<Keys, Size>(p, address, first + pass * kRowsPerPass,
                         row_pointer(operand, place.batch, place.row, tile.kv_head), place.valid);
  }
}

/// Moves the address of a lane's chunk 0 or 1 on by 16 * `step` columns, and by `rows`, a multiple of eight.
template <int Rows>
__device__ __forceinline__ uint32_t advance(uint32_t address, int step, int rows) {
  return (address ^ (step % 4 * 32)) + (step / 4 * Rows + rows) * kPanelRowBytes;
}

/// scores = Q Kᵀ, for `Blocks` times 16 query rows that start at `first_row` of a tile of `QueryRows`.
/// A caller with one block may pass its left operands as `held`, and the tile is then not read.
template <typename T, int Size, int QueryRows, int Blocks, int Count, typename Held = std::nullptr_t>
__device__ __forceinline__ void multiply_scores(float (&scores)[Blocks][Count], uint32_t q_tile,
                                                int first_row, uint32_t k_tile, Held held = {}) {
  constexpr int kKeys = 2 * Count;
  const int lane = lane_index();
  const uint32_t q_address = q_tile + swizzled_offset<QueryRows>(first_row + lane % 16, lane / 16);
  const uint32_t k_address = k_tile + swizzled_offset<kKeys>(lane / 16 * 8 + lane % 8, lane / 8 % 2);
  // With few keys, use several independent accumulators, or every MMA would wait for the one before.
  constexpr int kChains = Blocks * Count <= 8 ? Size / kPanelColumns : 1;
  float sums[kChains][Blocks][Count] = {};
#pragma unroll
  for (int step = 0; step < Size / 16; ++step) {
    uint32_t q[Blocks][4];
#pragma unroll
    for (int block = 0; block < Blocks; ++block) {
      if constexpr (std::is_null_pointer_v<Held>) {
        load_matrices(q[block], advance<QueryRows>(q_address, step, 16 * block));
      } else {
        memcpy(q[block], held[step], sizeof(q[block]));
      }
    }
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      uint32_t k[4];
      load_matrices(k, advance<kKeys>(k_address, step, key));
#pragma unroll
      for (int block = 0; block < Blocks; ++block) {
        mma_16x8x16<T>(&sums[step % kChains][block][key / 2], q[block], k[0], k[1]);
        mma_16x8x16<T>(&sums[step % kChains][block][key / 2 + 4], q[block], k[2], k[3]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < Blocks * Count; ++i) {
    float& score = scores[i / Count][i % Count] = sums[0][i / Count][i % Count];
#pragma unroll
    for (int chain = 1; chain < kChains; ++chain) score += sums[chain][i / Count][i % Count];
  }
}

/// output += weights V.
template <typename T, int Blocks, int OutputCount, int WeightCount>
__device__ __forceinline__ void multiply_values(float (&output)[Blocks][OutputCount],
                                                const uint32_t (&weights)[Blocks][WeightCount],
                                                uint32_t v_tile) {
  constexpr int kKeys = 4 * WeightCount;
  const uint32_t v_address = v_tile + swizzled_offset<kKeys>(lane_index() % 16, lane_index() / 16);
#pragma unroll
  for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
    for (int step = 0; step < OutputCount / 8; ++step) {
      uint32_t v[4];
      load_matrices_transposed(v, advance<kKeys>(v_address, step, key));
#pragma unroll
      for (int block = 0; block < Blocks; ++block) {
        mma_16x8x16<T>(&output[block][8 * step], &weights[block][key / 4], v[0], v[1]);
        mma_16x8x16<T>(&output[block][8 * step + 4], &weights[block][key / 4], v[2], v[3]);
      }
    }
  }
}

}  // namespace nk::attention
