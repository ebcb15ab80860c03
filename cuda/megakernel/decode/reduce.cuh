// All-gather and all-reduce (maximum and sum) across the grid. Every worker thread of every block must make
// the same calls in the same order.
#pragma once

#include "worker.cuh"

namespace nk::megakernel {

__device__ __forceinline__ uint64_t larger(uint64_t a, uint64_t b) { return a > b ? a : b; }

template <int Tokens>
class GridReducer {
 public:
  __device__ __forceinline__ explicit GridReducer(Worker<Tokens>& worker) : worker_(worker) {}

  /// An all-gather within the block: returns the values that each warp's last lane passed, as [value][warp].
  template <int Count>
  __device__ __forceinline__ const auto& share_among_warps(const uint64_t (&values)[Count]) {
    auto& of_warps = worker_.shared().sampler.of_warps[worker_.side];
    worker_.side ^= 1;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (worker_.lane == kWarpSize - 1) of_warps[i][worker_.warp] = values[i];
    }
    sync_workers();
    return of_warps;
  }

  template <int Count>
  __device__ __forceinline__ void block_max(uint64_t (&values)[Count]) {
#pragma unroll
    for (int step = 1; step < kWarpSize; step *= 2) {
#pragma unroll
      for (uint64_t& value : values) value = larger(value, __shfl_xor_sync(kAllLanes, value, step));
    }
    const auto& of_warps = share_among_warps(values);
#pragma unroll
    for (int i = 0; i < Count * kWorkerWarps; ++i)
      values[i % Count] = larger(values[i % Count], of_warps[i % Count][i / Count]);
  }

  /// An all-gather across the grid. Each block sends its thread 0's `values`, whose lowest bytes must be 0.
  /// Thread i receives those of block i, or 0 if there is no such block. The lowest byte of `values[0]` is
  /// then nonzero if that block passed `flag`.
  template <int Count>
  __device__ __forceinline__ void exchange(uint64_t (&values)[Count], bool flag = false) {
    // Double buffering is enough, since no block can be two exchanges ahead of another. Wide exchanges have
    // their own two buffers, so that a stale word always has the tag of two calls ago and cannot match.
    static_assert(Count == 1 || Count == kWideExchange);
    uint32_t& calls = exchanges_[Count > 1];
    uint64_t* entries = reinterpret_cast<uint64_t*>(worker_.scratch(worker_.plan.entries)) +
                        ((Count > 1) * 2 + calls % 2 * Count) * kMaxBlocks;
    const uint32_t tag = calls++ % (kFlagBit - 1) + 1;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if (threadIdx.x == 0)
        store_relaxed(entries + i * kMaxBlocks + blockIdx.x, values[i] | tag | (flag ? kFlagBit : 0));
      values[i] = 0;
    }
    poll([&] {
      uint32_t pending = 0;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        if (threadIdx.x < gridDim.x) values[i] = load_relaxed(entries + i * kMaxBlocks + threadIdx.x) ^ tag;
        pending |= uint32_t(values[i]) & ~kFlagBit;
      }
      return pending;
    });
  }

  /// An all-reduce: replaces each value by its maximum over the grid, and returns the `flag` of the grid's
  /// first thread. With a `rank` of k > 1, the result is instead the kth largest of the per-block maxima,
  /// compared by their upper 32 bits (the score), or 0 if there are fewer than k blocks.
  template <int Count>
  __device__ __forceinline__ bool max(uint64_t (&values)[Count], bool flag = false, int rank = 1) {
    block_max(values);
    exchange(values, flag);
    bool& flagged = worker_.shared().sampler.flagged;
    if (threadIdx.x == 0) flagged = values[0] & kFlagBit;
    if (rank > 1) drop_above(values, rank);
    block_max(values);
    return flagged;
  }

  /// An all-reduce of a histogram: thread i of every block gets the sum of all their `amount`s. The counters
  /// in global memory only grow, and each call subtracts their earlier total, so they never need clearing.
  __device__ __forceinline__ uint64_t sum(uint64_t amount) {
    uint64_t* bin = reinterpret_cast<uint64_t*>(worker_.scratch(worker_.plan.histograms)) +
                    sums_++ % 2 * kBins + threadIdx.x;
    add_relaxed(bin, amount << kArrivalBits | 1);
    uint64_t total;
    poll([&] {
      total = load_relaxed(bin);
      return uint32_t{(total - older_total_) % (1 << kArrivalBits) != gridDim.x};
    });
    const uint64_t sum = (total - older_total_) >> kArrivalBits;
    older_total_ = newer_total_;
    newer_total_ = total;
    return sum;
  }

 private:
  /// The flag shares a value's lowest byte with the tag, which has the seven bits below it.
  static constexpr uint32_t kFlagBit = 0x80;
  /// The low bits of a bin count the blocks that have added to it.
  static constexpr int kArrivalBits = 9;
  static_assert(kMaxBlocks < 1 << kArrivalBits);

  /// Thread i holds block i's values. Zeroes each value unless at least `rank` blocks have one as large.
  template <int Count>
  __device__ __forceinline__ void drop_above(uint64_t (&values)[Count], int rank) {
    auto& of_blocks = worker_.shared().sampler.of_blocks;
#pragma unroll
    for (int i = 0; i < Count; ++i) of_blocks[i][threadIdx.x] = values[i] >> 32;
    sync_workers();
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      int reaching = 0;
#pragma unroll 4
      for (int block = 0; block < gridDim.x; block += 4) {
        const auto others = reinterpret_cast<const Run<uint32_t, 4>&>(of_blocks[i][block]);
        for (const uint32_t other : others.values) reaching += other >= uint32_t(values[i] >> 32);
      }
      if (reaching < rank) values[i] = 0;
    }
  }

  Worker<Tokens>& worker_;
  uint32_t exchanges_[2] = {}, sums_ = 0;
  uint64_t older_total_ = 0, newer_total_ = 0;
};

}  // namespace nk::megakernel
