// A ring buffer in shared memory. Producer warps ("writers") prefetch into it from global memory, ahead of
// the consumer warps ("readers").
//
// Writers and readers go through the same sequence of "pieces" of data, one piece to a slot. A piece is eight
// runs of contiguous bytes, each from an address of its own. On Hopper each writer issues TMA bulk copies for
// two of the runs, and mbarriers signal when a slot is full or free. On other GPUs two teams of warps take
// turns to copy through their registers, and counters in shared memory are the signals.
#pragma once

#include "common.cuh"
#include "primitives/bulk_copy.cuh"
#include "primitives/tma.cuh"
#include "ring.h"

namespace nk::megakernel {

/// The kernel is compiled twice, so that dense models with 16-bit weights do not pay for the quantised
/// formats, nor for mixtures of experts.
#ifdef NK_QUANTIZED_DECODE
inline constexpr bool kQuantized = true;
#else
inline constexpr bool kQuantized = false;
#endif

inline constexpr int kRunBytes = run_bytes(kQuantized), kRunStride = run_stride(kQuantized);
inline constexpr int kSlotStride = slot_stride(kQuantized);

/// Bounds a spin-wait: it counts iterations, and traps after some tens of seconds rather than hang the GPU.
class Patience {
 public:
  __device__ __forceinline__ void spend() {
    if (--turns_ == 0) __trap();
  }

 private:
  int turns_ = 1 << 26;
};

class Ring {
 public:
  __device__ __forceinline__ Ring(uint32_t address, int slots)
      : begin_(address), end_(address + slots * kSlotStride), next_{address, 0} {}

  /// Every thread of the block calls this, and then syncs.
  __device__ __forceinline__ void init(int reader_warps) const {
    const uint32_t slot = begin_ + threadIdx.x * kSlotStride;
    if (slot >= end_) return;
    signals(slot).closed = false;
#if NK_HOPPER
    signals(slot).full.init(kWriterWarps);
    signals(slot).free.init(reader_warps);
    fence_barrier_init();
#else
    signals(slot).full = signals(slot).free = 0;
    signals(slot).readers = reader_warps;
#endif
  }

  /// Waits for the next piece, and returns its address.
  __device__ __forceinline__ uint32_t acquire() {
    const uint32_t slot = next_.slot;
#if NK_HOPPER
    signals(slot).full.wait(next_.lap & 1);
#else
    for (Patience patience; !reached(signals(slot).full, (next_.lap + 1) * kTeamWarps);) patience.spend();
#endif
    advance(next_);
    return slot;
  }

  /// Frees a slot. Each reader warp calls this only after it has used the values that it loaded from the
  /// slot, because an mbarrier arrival can overtake loads that are still in flight.
  __device__ __forceinline__ static void release(uint32_t slot) {
#if NK_HOPPER
    __syncwarp();
    if (lane_index() == 0) signals(slot).free.arrive();
#else
    count_warp(signals(slot).free);
#endif
  }

  /// Tells the writers that nothing more will be read.
  __device__ __forceinline__ void close() const { signals(begin_).closed = true; }

  /// A thread calls this after writing to a slot, so that its writes cannot land after the next bulk copy's.
  __device__ __forceinline__ static void fence_slot_writes() {
#if NK_HOPPER
    fence_async_proxy();
#endif
  }

  /// A thread calls this after writing to global memory that the writers will later copy into the ring.
  __device__ __forceinline__ static void fence_global_writes() {
#if NK_HOPPER
    fence_bulk_copies();
#else
    __threadfence();
#endif
  }

 protected:
  struct Signals {
#if NK_HOPPER
    Barrier full, free;
#else
    uint32_t full, free, readers;
#endif
    volatile bool closed;
  };

  struct Cursor {
    uint32_t slot, lap;
  };

  __device__ __forceinline__ static Signals& signals(uint32_t slot) {
    return shared_at<Signals>(slot + kRuns * kRunStride);
  }

  __device__ __forceinline__ void advance(Cursor& cursor) const {
    cursor.slot += kSlotStride;
    if (cursor.slot == end_) cursor = {begin_, cursor.lap + 1};
  }

#if !NK_HOPPER
  static constexpr int kTeamWarps = kWriterWarps / 2;

  __device__ __forceinline__ static bool reached(const volatile uint32_t& counter, uint32_t count) {
    const bool done = __all_sync(kAllLanes, int(counter - count) >= 0);
    if (done) __threadfence_block();
    return done;
  }

  __device__ __forceinline__ static void count_warp(uint32_t& counter) {
    __threadfence_block();
    __syncwarp();
    if (lane_index() == 0) atomicAdd(&counter, 1u);
  }
#endif

  uint32_t begin_, end_;
  Cursor next_;
};

/// The producer's side of the ring. All threads of its `kWriterWarps` warps make the same calls.
class RingWriter : Ring {
 public:
  __device__ __forceinline__ explicit RingWriter(const Ring& ring) : Ring(ring), oldest_(next_) {}

  /// Whether the readers have closed the ring. From then on `push` does nothing.
  __device__ __forceinline__ bool closed() const { return closed_; }

  /// Waits until `ready()`, or until the ring is closed.
  template <typename Ready>
  __device__ __forceinline__ void wait_until(Ready ready) {
    for (Patience patience; !closed_ && !__all_sync(kAllLanes, ready()); patience.spend()) {
      // Nothing changes once the ring is closed, so with the second look all writers stop at the same piece.
      closed_ = __any_sync(kAllLanes, signals(begin_).closed) && !__all_sync(kAllLanes, ready());
      if (!NK_HOPPER) __nanosleep(64);  // leaves the scheduler to the readers
    }
  }

  /// Copies a piece into the next slot, keeping at most `in_flight` pieces outstanding. `in_flight` must not
  /// exceed the number of slots. Lane r of the first eight gives the `source` and `bytes` of run r, which are
  /// multiples of 16. What a short run leaves of the slot holds stale data.
  __device__ __forceinline__ void push(const char* source, int bytes, int in_flight) {
    Signals& slot = signals(next_.slot);
    const int lane = lane_index();
#if NK_HOPPER
    if (lane >= kRuns || lane % kWriterWarps != threadIdx.x / kWarpSize % kWriterWarps || bytes < 0)
      bytes = 0;
    const int total = __reduce_add_sync(kAllLanes, bytes);
    wait_until([&] { return try_wait(slot.free, ~next_.lap & 1); });
    if (closed_) return;
    settle(in_flight - 1);
    if (lane == 0) slot.full.arrive_expecting(total);
    // Each piece is read once, so it should not push the activations out of L2.
    if (bytes > 0) bulk_load(next_.slot + lane * kRunStride, source, bytes, slot.full, evict_first_policy());
    __syncwarp();
    ++pending_;
#else
    constexpr int kWarpRuns = kRuns / kTeamWarps, kLoadBytes = kWarpSize * 16;
    constexpr int kLongestRun = kQuantized ? kRunStride : kRunBytes,
                  kLoads = ceil_div(kLongestRun, kLoadBytes);
    const int warp = warp_index() % kWriterWarps, first_run = warp % kTeamWarps * kWarpRuns;
    if (closed_) return;
    if (++pending_ % 2 == warp / kTeamWarps) {
      uint4 words[kWarpRuns][kLoads];
#pragma unroll
      for (int run = 0; run < kWarpRuns; ++run) {
        const auto from = __shfl_sync(kAllLanes, reinterpret_cast<uint64_t>(source), first_run + run);
        const int length = __shfl_sync(kAllLanes, bytes, first_run + run);
#pragma unroll
        for (int i = 0, at = lane * 16; i < kLoads; ++i, at += kLoadBytes)
          words[run][i] = at < length ? __ldcg(reinterpret_cast<const uint4*>(from + at)) : uint4{};
      }
      wait_until([&] { return reached(slot.free, next_.lap * slot.readers); });
      if (closed_) return;
#pragma unroll
      for (int run = 0; run < kWarpRuns; ++run) {
#pragma unroll
        for (int i = 0, at = lane * 16; i < kLoads; ++i, at += kLoadBytes) {
          if (at < kLongestRun)
            shared_at<uint4>(next_.slot + (first_run + run) * kRunStride + at) = words[run][i];
        }
      }
      count_warp(slot.full);
    }
#endif
    advance(next_);
  }

  /// Waits until at most `pieces` pieces are outstanding. A block must not exit while any are.
  __device__ __forceinline__ void settle(uint32_t pieces = 0) {
#if NK_HOPPER
#pragma unroll 1
    for (; pending_ > pieces; --pending_) {
      signals(oldest_.slot).full.wait(oldest_.lap & 1);
      advance(oldest_);
    }
#endif
  }

 private:
  Cursor oldest_;
  uint32_t pending_ = 0;
  bool closed_ = false;
};

}  // namespace nk::megakernel
