// What the stages of the decode kernel share: a worker thread's state, and its block's share of each GEMV.
#pragma once

#include "exchange.cuh"
#include "plan.h"
#include "stage_clock.cuh"

namespace nk::megakernel {

/// The row groups of a GEMV that one block computes.
struct Share {
  int first, stride, count;

  __device__ __forceinline__ int group(int index) const { return first + index * stride; }
  template <int GroupRows = kGroupRows>
  __device__ __forceinline__ int row(int index) const {
    return group(index / unsigned{GroupRows}) * GroupRows + index % unsigned{GroupRows};
  }
};

/// A block takes a contiguous run of a layer's rows.
__device__ __forceinline__ Share layer_share(const DecodePlan& plan, Stage stage) {
  const int groups = plan.products[stage].groups, first = plan.blocks.quotient(groups * blockIdx.x);
  return {first, 1, plan.blocks.quotient(groups * (blockIdx.x + 1)) - first};
}

/// The LM head's rows go to the blocks round-robin. Likely tokens have neighbouring ids, and this spreads
/// them over the blocks.
__device__ __forceinline__ Share head_share(const DecodePlan& plan, Stage stage) {
  return {int(blockIdx.x), plan.blocks.value,
          plan.blocks.quotient(plan.products[stage].groups + plan.blocks.value - 1 - blockIdx.x)};
}

/// How many copies of `bytes` each to keep in flight.
__device__ __forceinline__ int copies_in_flight(const DecodePlan& plan, int bytes, int bytes_in_flight) {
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
  uint32_t shared_address;
  int warp, lane;
  /// The position of the step's first token.
  int position;
  uint32_t tag;
  /// Which half of each double buffer in shared memory is next. With two halves, one sync for each use is
  /// enough.
  int side;
  const float* constants;
  /// How many DeltaNet layers the step has been through.
  int delta_layer;
  char* cache;
  StageClock clock;

  __device__ __forceinline__ DecodeShared<Tokens>& shared() const {
    return shared_at<DecodeShared<Tokens>>(shared_address);
  }
  __device__ __forceinline__ uint32_t input_address(int token) const {
    return shared_address + sizeof(DecodeShared<Tokens>) + token * plan.input_bytes;
  }
  __device__ __forceinline__ uint32_t* scratch(int offset, int token = 0) const {
    return plan.scratch + (offset + token * plan.token_words);
  }
  __device__ __forceinline__ float* state() const {
    return plan.state + int64_t{delta_layer} * plan.shape.delta.state_floats();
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
