// Sampling on a GPU: a block is the team that takes one row.
#include "launch/kernel.cuh"
#include "primitives/warp.cuh"
#include "row.h"

namespace nk::sample {
namespace {

struct Block {
  static constexpr int kSize = kThreads;
  /// How many logits a thread loads at once. One block reads a whole row, so it needs many in flight.
  static constexpr int kLoads = 8;
  static_assert(kSize == kWarpSize * kWarpSize, "One warp's lanes hold a value for each warp.");

  template <typename Body>
  static __device__ __forceinline__ void unrolled(Body body) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) body(i);
  }

  static __device__ __forceinline__ float exp(float x) { return fast_exp2(x * kLog2E); }
  static __device__ __forceinline__ int leading_zeros(uint32_t bits) { return __clz(bits); }
  /// Returns the sum as it was before.
  static __device__ __forceinline__ uint32_t add(uint32_t& sum, uint32_t value) {
    return atomicAdd(&sum, value);
  }
  __device__ __forceinline__ void sync() const { __syncthreads(); }

  __device__ __forceinline__ uint64_t max(uint64_t own) const {
    const auto among_lanes = [](uint64_t value) {
#pragma unroll
      for (int step = 1; step < kWarpSize; step *= 2)
        value = ::max(value, __shfl_xor_sync(kAllLanes, value, step));
      return value;
    };
    return among_lanes(last_of_each_warp(among_lanes(own)));
  }

  /// The sum over the threads of lower rank. Sets `total` to that over all.
  template <typename Number>
  __device__ __forceinline__ Number sum_before(Number own, Number& total) const {
    const auto through_lane = [](Number value) {
#pragma unroll
      for (int step = 1; step < kWarpSize; step *= 2) {
        const Number earlier = __shfl_up_sync(kAllLanes, value, step);
        if (lane_index() >= step) value += earlier;
      }
      return value;
    };
    const Number in_warp = through_lane(own), of_warp = last_of_each_warp(in_warp),
                 through = through_lane(of_warp);
    total = __shfl_sync(kAllLanes, through, kWarpSize - 1);
    return __shfl_sync(kAllLanes, through - of_warp, rank / kWarpSize) + in_warp - own;
  }

  /// Gives lane i the value of warp i's last lane.
  template <typename Number>
  __device__ __forceinline__ Number last_of_each_warp(Number value) const {
    __shared__ Number values[kWarpSize];
    sync();
    if (lane_index() == kWarpSize - 1) values[rank / kWarpSize] = value;
    sync();
    return values[lane_index()];
  }

  int rank;
};

__device__ __forceinline__ void sample_row(const Params& p) {
  __shared__ Shared shared;
  follow_earlier_kernels();
  Row<Block>(p, blockIdx.x, {static_cast<int>(threadIdx.x)}, shared).run();
}

}  // namespace

NK_KERNEL(sample, __launch_bounds__(kThreads), sample_row)

}  // namespace nk::sample
