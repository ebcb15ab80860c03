// Merges the results of split keys, in a fixed order. A few neighbouring lanes share four columns of one
// output row: each folds in every so-manyth split, and then they fold into one another.
#include "epilogue.cuh"

namespace nk::attention {
namespace {

constexpr int kThreads = 128;
constexpr int kSplitsPerLane = 4;

__device__ __forceinline__ Blend of_lane(const Blend& own, int distance) {
  const auto get = [&](float x) { return __shfl_xor_sync(kAllLanes, x, distance); };
  return {get(own.reference),
          get(own.sum),
          {get(own.value.x), get(own.value.y), get(own.value.z), get(own.value.w)}};
}

__global__ void __launch_bounds__(kThreads) merge_splits(const __grid_constant__ Params p, int lane_bits,
                                                         Divisor quads, Divisor heads, Divisor q_rows) {
  let_next_kernel_start();
  const int thread = blockIdx.x * kThreads + threadIdx.x;
  const int lanes = 1 << lane_bits, split_lane = thread & (lanes - 1);
  const int row = quads.quotient(thread >> lane_bits), column = quads.remainder(thread >> lane_bits) * 4;
  const int token = heads.quotient(row);
  // Packed rows all count as positions of batch 0.
  const RowPlace place{q_rows.quotient(token), q_rows.remainder(token), heads.remainder(row)};

  // Lanes with nothing to add read the last part again, and weigh it as nothing.
  int indices[kSplitsPerLane];
#pragma unroll
  for (int i = 0; i < kSplitsPerLane; ++i) {
    indices[i] =
        min(split_lane + i * lanes, p.splits.value - 1) * p.output_rows + min(row, p.output_rows - 1);
  }
  wait_for_earlier_kernels();
  Blend parts[kSplitsPerLane];
#pragma unroll
  for (int i = 0; i < kSplitsPerLane; ++i) {
    const float log2_sum = p.partial_log_sum[indices[i]];
    parts[i] = {split_lane + i * lanes < p.splits.value ? log2_sum : -INFINITY, 1,
                *reinterpret_cast<const float4*>(p.partial_out + int64_t{indices[i]} * p.head_size + column)};
  }
  Blend blend = Blend::of(parts);
#pragma unroll
  for (int distance = 1; distance < kMaxSplits / kSplitsPerLane; distance *= 2) {
    if (distance < lanes) blend = Blend::of({blend, of_lane(blend, distance)});
  }

  if (split_lane != 0 || row >= p.output_rows) return;
  if (p.q_offsets && (token < p.q_offsets[0] || token >= p.q_offsets[p.batch])) return;
  blend.store(p, place, column, kWhole);
}

}  // namespace

cudaError_t launch_merge(const DeviceTraits& device, const Params& p, cudaStream_t stream) {
  int lane_bits = 0;
  while ((kSplitsPerLane << lane_bits) < p.splits.value) ++lane_bits;
  const int quads = p.head_size / 4;
  const dim3 blocks(ceil_div(p.output_rows * quads << lane_bits, kThreads));
  return launch<merge_splits>(device, {blocks, kThreads}, stream, p, lane_bits, Divisor(quads),
                              Divisor(p.heads), Divisor(p.q_rows));
}

}  // namespace nk::attention
