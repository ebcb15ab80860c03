// What the stages of the decode kernel share: a worker thread's state, and its block's share of each product.
#pragma once

#include "exchange.cuh"
#include "plan.h"
#include "stage_clock.cuh"

namespace nk::megakernel {

/// A block's groups of a product.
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

/// The LM head's rows go to the blocks round-robin, since likely tokens have neighbouring ids.
__device__ __forceinline__ Share head_share(const DecodePlan& plan, Stage stage) {
  return {int(blockIdx.x), plan.blocks.value,
          plan.blocks.quotient(plan.products[stage].groups + plan.blocks.value - 1 - blockIdx.x)};
}

/// How many pieces of `bytes` to have under way.
__device__ __forceinline__ int copies_in_flight(const DecodePlan& plan, int bytes, int bytes_in_flight) {
  return min(plan.slots, max(2, int(__fdividef(bytes_in_flight + 1, bytes))));
}

/// What a DeltaNet layer notes of a step that verifies, so that its state can end at any of the step's
/// tokens. The layers' journals follow the tokens' copies of the scratch buffer.
struct Journal {
  const DeltaShape& shape;
  uint32_t* start;

  /// The inputs of a channel's convolution that the step's tokens pushed out of its history.
  __device__ __forceinline__ float* dropped_inputs(int channel) const {
    return reinterpret_cast<float*>(start) + channel * kVerifyTokens;
  }
  /// For each token: the changes of two columns, and the decay.
  __device__ __forceinline__ Floats<4>* changes(int column) const {
    return reinterpret_cast<Floats<4>*>(dropped_inputs(shape.channels() + 2 * column));
  }
  /// Other blocks read these, so they are tagged, and steps take two copies in turn.
  __device__ __forceinline__ uint32_t* keys(int step, int token) const {
    return start + kVerifyTokens * (shape.channels() + 2 * shape.width()) +
           (step % 2 * kVerifyTokens + token) * shape.key_heads * kDeltaHeadSize;
  }
};

__device__ __forceinline__ void sync_workers() { named_barrier_sync(1, kWorkers); }

/// A worker thread's place in a step that takes `Tokens` tokens.
template <int Tokens>
struct Worker {
  const DecodePlan& plan;
  Ring ring;
  uint32_t shared_address;
  int warp, lane;
  /// Of the step's first token.
  int position;
  uint32_t tag;
  /// Which of each pair of buffers in shared memory is next. One sync then separates a use from the next.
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
  /// Wherever threads share out rows, neighbours take the tokens of one row.
  __device__ __forceinline__ int own_token() const { return threadIdx.x % Tokens; }
  __device__ __forceinline__ int own_row() const { return threadIdx.x / Tokens; }
  /// How many tokens the launch has taken before this step.
  __device__ __forceinline__ int taken() const { return position - plan.position; }
  /// The step's input at `token`, when it verifies.
  __device__ __forceinline__ int drafted(int token) const { return plan.tokens[taken() + token]; }
};

}  // namespace nk::megakernel
