// Decode attention: a few queries against many keys, bound by memory bandwidth. A block takes one tile of 16
// rows, usually the query heads of one KV head. The steps go to its warps round-robin. Each warp has its own
// ring of K and V buffers and its own online softmax, so the main loop has no block sync. At the end the
// warps merge their results through shared memory.
#include "warp_tiles.cuh"

namespace nk::attention {
namespace {

/// The most that one block prefetches into L2. Any more slows the previous kernel by as much as it gains.
constexpr int kMostPrefetchedBytes = 64 << 10;

template <int Size>
struct DecodeShared {
  static constexpr DecodeShape kShape = decode_shape(kArchitecture, Size);
  static constexpr int kWarps = kShape.warps, kStages = kShape.stages, kKeys = kShape.step_keys;
  static constexpr int kKeyBytes = kKeys * Size * 2;

  uint8_t q[kDecodeRows * Size * 2];
  union {
    uint8_t stages[kStages][2][kKeyBytes];
    /// The warp's result. Each row's columns are rotated, to avoid bank conflicts when the accumulators are
    /// stored.
    float output[kDecodeRows][Size];
  } warps[kWarps];
  /// Each row's softmax reference and sum (see `RowTotals`).
  float2 totals[kWarps][kDecodeRows];

  __device__ __forceinline__ float* output_at(int warp, int row, int column) {
    return &warps[warp].output[row][(column + 8 * row) & (Size - 1)];
  }
};

/// Prefetches a short tile's keys and values into L2 while the previous kernel is still running (PDL).
__device__ __forceinline__ void prefetch_keys(const Params& p, const Tile& tile) {
  const int row_bytes = p.head_size * 2;
  if (tile.key_end - tile.key_begin > kMostPrefetchedBytes / (2 * row_bytes)) return;
  for (int key = tile.key_begin + threadIdx.x; key < tile.key_end; key += blockDim.x) {
    prefetch_l2(row_pointer(p.k, tile.kv_batch, key, tile.kv_head), row_bytes);
    prefetch_l2(row_pointer(p.v, tile.kv_batch, key, tile.kv_head), row_bytes);
  }
}

/// Merges the warps' partial softmax results and stores them, four columns to a thread.
template <int Size>
__device__ __forceinline__ void combine_warps(const Params& p, const Tile& tile, DecodeShared<Size>& shared,
                                              int warp, const RowTotals& own,
                                              const float (&output)[Size / 2]) {
  constexpr int kWarps = DecodeShared<Size>::kWarps, kQuads = Size / 4;
  const int first_row = max(-tile.first_row, 0);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane_index() / 4 + 8 * half;
    const float sum = warp_sum<4>(own.sum[half]);
    if (row < first_row) continue;
    if (lane_index() % 4 == 0) shared.totals[warp][row] = {own.reference[half], sum};
#pragma unroll
    for (int block = 0; block < Size / 8; ++block) {
      *reinterpret_cast<float2*>(shared.output_at(warp, row, 8 * block + lane_index() % 4 * 2)) = {
          output[4 * block + 2 * half], output[4 * block + 2 * half + 1]};
    }
  }
  __syncthreads();

  const int column = threadIdx.x % kQuads * 4;
  if (column >= p.head_size) return;
#pragma unroll 1
  for (int row = first_row + threadIdx.x / kQuads; row < kDecodeRows; row += kWarps * kWarpSize / kQuads) {
    SoftmaxPart parts[kWarps];
#pragma unroll
    for (int w = 0; w < kWarps; ++w) {
      const float2 totals = shared.totals[w][row];
      parts[w] = {totals.x, totals.y, *reinterpret_cast<const Floats<4>*>(shared.output_at(w, row, column))};
    }
    store_part(p, merge_parts(parts), place_row(p, tile, tile.first_row + row), column, tile.split);
  }
}

template <typename T, int Size>
__device__ __forceinline__ void attend(const Params& p) {
  using Shared = DecodeShared<Size>;
  static_assert(sizeof(Shared) == Shared::kShape.shared_bytes());
  constexpr int kKeys = Shared::kKeys, kStages = Shared::kStages, kStride = Shared::kWarps * kKeys;
  extern __shared__ __align__(1024) uint8_t shared_bytes[];
  Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);

  let_next_kernel_start();
  if (blockIdx.x >= p.tile_count) return wait_for_earlier_kernels();
  const Tile tile = locate_tile(p, blockIdx.x);
  if (tile.empty()) return;
  // If `locate_tile` read lengths, it has already waited for the previous kernel, and a prefetch gains
  // nothing.
  if (!reads_lengths(p)) prefetch_keys(p, tile);

  const int warp = warp_index();
  const auto buffer = [&](int stage, int which) {
    return shared_address(shared.warps[warp].stages[stage][which]);
  };
  const auto step_ending_at = [&](int end) { return make_step(tile, end - kKeys, kKeys, tile.key_begin); };
  const auto start_copies = [&](int end, int stage) {
    if (end > tile.key_begin) {
      copy_keys<kKeys, Size, kWarpSize>(p, tile, step_ending_at(end), p.k, buffer(stage, 0));
      copy_keys<kKeys, Size, kWarpSize>(p, tile, step_ending_at(end), p.v, buffer(stage, 1));
    }
    copy_async_commit();
  };

  int end = tile.key_end - warp * kKeys;
  wait_for_earlier_kernels();
  copy_queries<kDecodeRows, Size, Shared::kWarps * kWarpSize>(p, tile, shared_address(shared.q));
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) start_copies(end - stage * kStride, stage);
  Softmax softmax(p, tile, 0);
  float output[1][Size / 2] = {};
  copy_async_wait<kStages - 1>();
  __syncthreads();

  for (int stage = 0; end > tile.key_begin; end -= kStride, stage = stage + 1 == kStages ? 0 : stage + 1) {
    float scores[1][kKeys / 2];
    uint32_t weights[1][kKeys / 4];
    multiply_scores<T, Size, kDecodeRows>(scores, shared_address(shared.q), 0, buffer(stage, 0));
    if (softmax.prepare(p, step_ending_at(end), scores[0])) softmax.rescale(output[0]);
    softmax.exponentiate(scores[0]);
    softmax.template pack<T>(weights[0], scores[0]);
    multiply_values<T>(output, weights, buffer(stage, 1));
    __syncwarp();
    start_copies(end - kStages * kStride, stage);
    copy_async_wait<kStages - 1>();
    __syncwarp();
  }
  combine_warps(p, tile, shared, warp, softmax.totals, output[0]);
}

template <int Size>
constexpr int kThreads = DecodeShared<Size>::kWarps * kWarpSize;

}  // namespace

NK_16_BIT_KERNELS(decode_attention, __launch_bounds__(kThreads<64>), attend, 64)
NK_16_BIT_KERNELS(decode_attention, __launch_bounds__(kThreads<128>), attend, 128)
NK_16_BIT_KERNELS(decode_attention, __launch_bounds__(kThreads<256>), attend, 256)

}  // namespace nk::attention
