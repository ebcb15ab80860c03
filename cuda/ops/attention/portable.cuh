// Flash attention on mma.sync, from sm_75 up. A block of four warps takes one tile, and each warp a quarter
// of its rows. Shared memory holds Q, one step of K and one step of V. V loads during Q K^T, and the next K
// loads during the softmax and P V. The block sync after each wait for a load also shows that the other
// buffer is free.
//
// With an 8-bit cache, K and V both arrive in V's buffer, and are expanded into K's.
#pragma once

#include "int8_rows.cuh"

namespace nk::attention {

/// Takes a tile of `Rows` rows in steps of `Keys` keys. `adjust(tile, step, row_offset, scores)` may change
/// the raw scores of 16 rows before the softmax sees them.
template <typename T, int Size, int Rows, int Keys, bool Int8 = false, typename Adjust>
__device__ __forceinline__ void attend_portably(const Params& p, Adjust adjust) {
  constexpr int kThreads = kPortableThreads;
  constexpr int kBlocks = Rows / (kThreads / kWarpSize) / 16;
  constexpr auto copy = Int8 ? copy_int8_keys<Keys, Size, kThreads> : copy_keys<Keys, Size, kThreads>;
  extern __shared__ __align__(1024) uint8_t shared[];
  const uint32_t q_tile = shared_address(shared);
  const uint32_t k_tile = q_tile + Rows * Size * 2;
  const uint32_t v_buffer = k_tile + Keys * Size * 2, v_tile = Int8 ? k_tile : v_buffer;

  let_next_kernel_start();
  const Tile tile = locate_tile(p, blockIdx.x);
  wait_for_earlier_kernels();
  if (tile.empty()) return;
  KeyWalk<Keys> walk(p, tile);
  Step next = walk.next(p, tile);
  copy_queries<Rows, Size, kThreads>(p, tile, q_tile);
  copy(p, tile, next, p.k, Int8 ? v_buffer : k_tile);

  const int first_row = warp_index() * kBlocks * 16;
  Softmax softmax[kBlocks];
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) softmax[block] = Softmax(p, tile, first_row + 16 * block);
  float output[kBlocks][Size / 2] = {};

  const auto finish_copies = [&] {
    copy_async_commit();
    copy_async_wait<0>();
    __syncthreads();
    if constexpr (Int8) {
      expand_rows<T, Keys, Size, kThreads>(p, v_buffer, k_tile, [](int) { return true; });
      __syncthreads();
    }
  };
  Step step;
  do {
    step = next;
    finish_copies();
    copy(p, tile, step, p.v, v_buffer);
    float scores[kBlocks][Keys / 2];
    multiply_scores<T, Size, Rows>(scores, q_tile, first_row, k_tile);

    finish_copies();
    if (!step.is_last) {
      next = walk.next(p, tile);
      copy(p, tile, next, p.k, Int8 ? v_buffer : k_tile);
    }
    uint32_t weights[kBlocks][Keys / 4];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      adjust(tile, step, first_row + 16 * block, scores[block]);
      if (softmax[block].prepare(p, step, scores[block])) softmax[block].rescale(output[block]);
    }
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      softmax[block].exponentiate(scores[block]);
      softmax[block].template pack<T>(weights[block], scores[block]);
    }
    multiply_values<T>(output, weights, v_tile);
  } while (!step.is_last);

#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    const int row = first_row + 16 * block;
    store_rows<T>(p, tile, row, close_rows(p, tile, row, softmax[block].totals), output[block]);
  }
}

}  // namespace nk::attention
