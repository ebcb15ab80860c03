// Routes tokens to experts with no help from the host: top-k of the router's softmax, then a counting sort.
#include "launch/kernel.cuh"
#include "primitives/warp.cuh"
#include "routing.h"

namespace nk::quantized {
namespace {

/// Orders a token's experts by their logits, and ties by their numbers. No two keys are equal, even with NaN
/// among the logits, so a token always gets different experts that exist.
__device__ __forceinline__ uint64_t key_of(float logit, int expert) {
  const uint32_t bits = __float_as_uint(logit + 0.f);
  return uint64_t{bits >> 31 ? ~bits : bits | 1u << 31} << 32 | uint32_t(~expert);
}

/// A warp leaves its token's experts in `places`, and their probabilities in `shares`.
__device__ __forceinline__ void choose(const RoutingParams& p, int token) {
  const float* logits = p.logits + int64_t{token} * p.experts;
  const int lane = lane_index(), first = token * p.active;
  uint64_t last = ~uint64_t{0};
  float largest, total = 0;
#pragma unroll 1
  for (int choice = 0; choice < p.active; ++choice) {
    uint64_t best = 0;
    for (int expert = lane; expert < p.experts; expert += kWarpSize) {
      const uint64_t key = key_of(logits[expert], expert);
      if (key < last && key > best) best = key;
    }
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2) best = max(best, __shfl_xor_sync(kAllLanes, best, step));
    const int expert = ~uint32_t(last = best);
    if (choice == 0) largest = logits[expert];
    total += expf(logits[expert] - largest);
    if (lane == choice % kWarpSize) p.places[first + choice] = expert;
  }
  if (!p.renormalizes) {
    total = 0;
    for (int expert = lane; expert < p.experts; expert += kWarpSize) total += expf(logits[expert] - largest);
    total = warp_sum(total);
  }
  for (int choice = first + lane; choice < first + p.active; choice += kWarpSize)
    p.shares[choice] = expf(logits[p.places[choice]] - largest) / total;
}

/// The sums of `own` over the threads before this one, and over the whole block.
__device__ __forceinline__ int2 scan(int own, int (&of_warps)[kWarpSize]) {
  const int lane = lane_index(), warp = warp_index();
  const auto up_to_lane = [&](int value) {
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2) {
      const int earlier = __shfl_up_sync(kAllLanes, value, step);
      if (lane >= step) value += earlier;
    }
    return value;
  };
  const int in_warp = up_to_lane(own);
  if (lane == kWarpSize - 1) of_warps[warp] = in_warp;
  __syncthreads();
  const int warps = up_to_lane(of_warps[lane]);
  return {__shfl_sync(kAllLanes, warps, warp) - of_warps[warp] + in_warp - own,
          __shfl_sync(kAllLanes, warps, kWarpSize - 1)};
}

/// The block replaces each choice's expert by its row, and lists the runs. Thread i sees to expert i.
__device__ __forceinline__ void group(const RoutingParams& p) {
  __shared__ int counters[kMaxExperts], of_warps[2][kWarpSize];
  const int choices = p.tokens * p.active, expert = threadIdx.x;
  counters[expert] = 0;
  __syncthreads();
#pragma unroll 8
  for (int i = threadIdx.x; i < choices; i += kRoutingThreads) atomicAdd(&counters[p.places[i]], 1);
  __syncthreads();
  const int rows = counters[expert], first_row = counters[expert] = scan(rows, of_warps[0]).x;
  auto [run, used_runs] = scan(ceil_div(rows, p.run_rows), of_warps[1]);
  for (int row = 0; row < rows; row += p.run_rows)
    p.runs[run++] = {expert, first_row + row, min(p.run_rows, rows - row)};
  for (run = used_runs + threadIdx.x; run < p.run_count; run += kRoutingThreads) p.runs[run] = {};
#pragma unroll 8
  for (int i = threadIdx.x; i < choices; i += kRoutingThreads)
    p.places[i] = atomicAdd(&counters[p.places[i]], 1);
  __syncthreads();
}

__device__ __forceinline__ void copy(const RoutingParams& p, int choice) {
  const int pieces = p.width / 8;
  const uint4* __restrict__ source = static_cast<const uint4*>(p.x) + int64_t{choice / p.active} * pieces;
  uint4* __restrict__ target = static_cast<uint4*>(p.rows) + int64_t{p.places[choice]} * pieces;
#pragma unroll 8
  for (int i = lane_index(); i < pieces; i += kWarpSize) target[i] = source[i];
}

__device__ __forceinline__ void route_tokens(const RoutingParams& p) {
  follow_earlier_kernels();
  const int warp = blockIdx.x * (kRoutingThreads / kWarpSize) + warp_index();
  if (p.chooses && warp < p.tokens) choose(p, warp);
  if (p.groups) group(p);
  if (p.copies && warp < p.tokens * p.active) copy(p, warp);
}

template <typename T>
__device__ __forceinline__ void combine_rows(const CombineParams& p) {
  follow_earlier_kernels();
  const int column = (blockIdx.y * kCombineThreads + threadIdx.x) * 4, first = blockIdx.x * p.active;
  if (column >= p.width) return;
  float4& total = *reinterpret_cast<float4*>(p.total + int64_t{blockIdx.x} * p.width + column);
  float4 sum = total;
#pragma unroll 8
  for (int choice = first; choice < first + p.active; ++choice) {
    const T* row = static_cast<const T*>(p.rows) + int64_t{p.places[choice]} * p.width;
    const uint2 pairs = *reinterpret_cast<const uint2*>(row + column);
    const float2 low = unpack_pair<T>(pairs.x), high = unpack_pair<T>(pairs.y);
    const float share = p.shares[choice];
    sum = {sum.x + share * low.x, sum.y + share * low.y, sum.z + share * high.x, sum.w + share * high.y};
  }
  total = sum;
}

}  // namespace

NK_KERNEL(route_to_experts, __launch_bounds__(kRoutingThreads), route_tokens)
NK_16_BIT_KERNELS(combine_experts, __launch_bounds__(kCombineThreads), combine_rows)

}  // namespace nk::quantized
