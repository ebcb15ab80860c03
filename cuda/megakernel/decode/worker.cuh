// What the stages of the decode kernel share: a worker thread's state, and its view of the stage table.
#pragma once

#include "exchange.cuh"
#include "share.cuh"
#include "stage_clock.cuh"

namespace nk::megakernel {

template <int Tokens>
inline constexpr bool kIsLean = is_lean(kArchitecture, Tokens);
template <int Tokens>
using DecodeShared = std::conditional_t<kIsLean<Tokens>, LeanShared<Tokens>, RoomyShared<Tokens>>;

/// Goes round the stage table, and keeps the current entry in a warp's own part of shared memory. The next
/// entry is loaded a stage ahead, because a load queues behind the streamed weights. With two buffers that
/// load is asynchronous. With one it goes through a register, and ptxas then makes the stage's own first
/// loads wait for it.
class TableReader {
 public:
  /// Starts at the table's last entry.
  __device__ __forceinline__ TableReader(const DecodePlan& plan, uint32_t block_address)
      : first_(block_address + plan.table_offset + warp_index() * kBuffers * kEntryBytes),
        next_index_(plan.shape.table_entries() - 1) {
    load(plan);
    advance(plan);
  }

  __device__ __forceinline__ const StageEntry& entry() const {
    return shared_at<StageEntry>(first_ + offset_);
  }

  __device__ __forceinline__ void advance(const DecodePlan& plan) {
    if (kBuffers == 2) {
      copy_async_wait<0>();
      offset_ ^= kEntryBytes;
    } else {
      __syncwarp();
      shared_at<uint2>(first_ + lane_index() * sizeof(uint2)) = next_;
    }
    __syncwarp();
    if (++next_index_ == plan.shape.table_entries()) next_index_ = 0;
    load(plan);
  }

  /// A thread must not exit while its copy is in flight.
  __device__ __forceinline__ void finish() const {
    if (kBuffers == 2) copy_async_wait<0>();
  }

 private:
  static constexpr int kBuffers = entry_buffers(kArchitecture);
  static_assert(kEntryBytes == kWarpSize * sizeof(uint2));

  __device__ __forceinline__ void load(const DecodePlan& plan) {
    const char* source = reinterpret_cast<const char*>(plan.table + next_index_);
    if (kBuffers == 2) {
      const int own = lane_index() * 16;
      if (own < kEntryBytes) copy_async_16(first_ + (offset_ ^ kEntryBytes) + own, source + own);
      copy_async_commit();
    } else {
      next_ = __ldg(reinterpret_cast<const uint2*>(source) + lane_index());
    }
  }

  const uint32_t first_;
  uint32_t offset_ = 0;
  int next_index_;
  uint2 next_;
};

/// How many pieces of `bytes` each to keep in flight.
__device__ __forceinline__ int pieces_in_flight(const DecodePlan& plan, int bytes, int bytes_in_flight) {
  return min(plan.slots, max(2, int(__fdividef(bytes_in_flight + 1, bytes))));
}

/// The log of one DeltaNet layer's updates during a verification step, from which its state can be set to
/// that after any accepted token (see delta.cuh). In the scratch buffer, the layers' journals come after the
/// per-token regions.
struct Journal {
  const DeltaShape& shape;
  uint32_t* start;

  /// The inputs of a channel's convolution that the step's tokens pushed out of its history.
  __device__ __forceinline__ float* dropped_inputs(int channel) const {
    return reinterpret_cast<float*>(start) + channel * kVerifyTokens;
  }
  /// For each token: the delta-rule updates of two value columns, and the decay.
  __device__ __forceinline__ Floats<4>* changes(int column) const {
    return reinterpret_cast<Floats<4>*>(dropped_inputs(shape.channels() + 2 * column));
  }
  /// Other blocks read the keys, so they are tagged (exchange.cuh) and double-buffered by step.
  __device__ __forceinline__ uint32_t* keys(int step, int token) const {
    return start + kVerifyTokens * (shape.channels() + 2 * shape.width()) +
           (step % 2 * kVerifyTokens + token) * shape.key_heads * kDeltaHeadSize;
  }
};

__device__ __forceinline__ void sync_workers() { named_barrier_sync(1, kWorkers); }

/// A worker thread's state during a step of `Tokens` tokens.
template <int Tokens>
struct Worker {
  const DecodePlan& plan;
  Ring ring;
  TableReader table;
  uint32_t shared_address;
  int warp, lane;
  /// The position of the step's first token.
  int position;
  uint32_t tag;
  /// Which half of each double buffer in shared memory is next. With two halves, one sync for each use is
  /// enough.
  int side;
  /// How many DeltaNet layers the step has been through.
  int delta_layer;
  /// Where the current expert's columns start in the input.
  int expert_column;
  StageClock clock;

  __device__ __forceinline__ DecodeShared<Tokens>& shared() const {
    return shared_at<DecodeShared<Tokens>>(shared_address);
  }
  __device__ __forceinline__ PartialSums<Tokens>& sums() const {
    return shared().sums[kIsLean<Tokens> ? 0 : side];
  }
  /// Every worker calls this between reading a batch's partial sums and writing the next batch's.
  __device__ __forceinline__ void finish_with_sums() {
    side ^= 1;
    if (kIsLean<Tokens>) sync_workers();
  }
  __device__ __forceinline__ uint32_t input_address(int token) const {
    return shared_address + sizeof(DecodeShared<Tokens>) + token * plan.input_bytes +
           (kQuantized && Tokens == 1 ? 2 * expert_column : 0);
  }
  __device__ __forceinline__ uint32_t* scratch(int offset, int token = 0) const {
    return plan.scratch + (offset + token * plan.token_words);
  }
  __device__ __forceinline__ const StageEntry& entry() const { return table.entry(); }
  __device__ __forceinline__ void tap(int row, float value) const {
    if (Tokens == 1 && entry().tap) in_global(entry().tap)[row] = value;
  }
  /// The sequence's slot in a DeltaNet layer.
  __device__ __forceinline__ float* state(const StageEntry& layer) const {
    return reinterpret_cast<float*>(in_global(layer.memory)) +
           int64_t{plan.slot} * plan.shape.delta.slot_floats();
  }
  __device__ __forceinline__ Journal journal() const {
    return {plan.shape.delta, scratch(delta_layer * journal_words(plan.shape.delta), kVerifyTokens)};
  }
  /// When threads divide up output rows, `Tokens` neighbouring threads share a row and take one token each.
  __device__ __forceinline__ int own_token() const { return threadIdx.x % Tokens; }
  __device__ __forceinline__ int own_row() const { return threadIdx.x / Tokens; }
  /// How many tokens the launch has processed before this step.
  __device__ __forceinline__ int taken() const { return position - plan.position; }
  /// Input token number `token` of a verification step.
  __device__ __forceinline__ int drafted(int token) const { return plan.tokens[taken() + token]; }
};

}  // namespace nk::megakernel
