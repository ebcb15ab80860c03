// Flash attention on mma.sync, from sm_75 up. A block of four warps takes one tile, and each warp a quarter
// of its rows. Shared memory holds Q, one step of K and one step of V. V loads during Q K^T, and the next K
// loads during the softmax and P V. The block sync after each wait for a load also shows that the other
// buffer is free.
#include "warp_tiles.cuh"

namespace nk::attention {
namespace {

constexpr int kThreads = kPortableThreads;
constexpr int kWarps = kThreads / kWarpSize;

template <typename T, int Size>
__device__ __forceinline__ void attend(const Params& p) {
  constexpr int kRows = portable_tile_rows(Size);
  constexpr int kKeys = portable_step_keys(kArchitecture, Size);
  constexpr int kBlocks = kRows / kWarps / 16;
  extern __shared__ __align__(1024) uint8_t shared[];
  const uint32_t q_tile = shared_address(shared);
  const uint32_t k_tile = q_tile + kRows * Size * 2;
  const uint32_t v_tile = k_tile + kKeys * Size * 2;

  let_next_kernel_start();
  const Tile tile = locate_tile(p, blockIdx.x);
  wait_for_earlier_kernels();
  if (tile.empty()) return;
  KeyWalk<kKeys> walk(p, tile);
  Step next = walk.next(p, tile);
  copy_queries<kRows, Size, kThreads>(p, tile, q_tile);
  copy_keys<kKeys, Size, kThreads>(p, tile, next, p.k, k_tile);

  const int first_row = warp_index() * kBlocks * 16;
  Softmax softmax[kBlocks];
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) softmax[block] = Softmax(p, tile, first_row + 16 * block);
  float output[kBlocks][Size / 2] = {};

  const auto finish_copies = [] {
    copy_async_commit();
    copy_async_wait<0>();
    __syncthreads();
  };
  Step step;
  do {
    step = next;
    finish_copies();
    copy_keys<kKeys, Size, kThreads>(p, tile, step, p.v, v_tile);
    float scores[kBlocks][kKeys / 2];
    multiply_scores<T, Size, kRows>(scores, q_tile, first_row, k_tile);

    finish_copies();
    if (!step.is_last) {
      next = walk.next(p, tile);
      copy_keys<kKeys, Size, kThreads>(p, tile, next, p.k, k_tile);
    }
    uint32_t weights[kBlocks][kKeys / 4];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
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

}  // namespace

NK_16_BIT_KERNELS(portable_attention, __launch_bounds__(kThreads, 2), attend, 64)
NK_16_BIT_KERNELS(portable_attention, __launch_bounds__(kThreads, 2), attend, 128)
NK_16_BIT_KERNELS(portable_attention, __launch_bounds__(kThreads, 2), attend, 256)

}  // namespace nk::attention
