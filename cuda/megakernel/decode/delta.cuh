// One decode step of the gated delta rule, the recurrence of a DeltaNet layer.
//
// A head's value columns are independent, so each warp takes two of them, with the 128 key dimensions spread
// over its lanes. The output can be computed from the old state, so it is published before the new state is
// stored.
//
// A verification step does not yet know how many draft tokens will be accepted, and saving the state after
// each one would cost as much time as two layers. So it only logs their updates in a Journal. The next step
// applies them as it loads the state, and the launch ends by applying those of the accepted tokens.
#pragma once

#include "worker.cuh"

namespace nk::megakernel {

/// One lane's part of the recurrent state: four key dimensions of two value columns.
template <int Tokens>
class StateColumns {
 public:
  __device__ __forceinline__ StateColumns(const Worker<Tokens>& worker, float* slot, int column)
      : key_row(worker.plan.value_heads_per_key_head.quotient(column / kDeltaHeadSize) * kDeltaHeadSize +
                worker.lane * 4),
        worker_(worker),
        column_(column),
        address_(slot + worker.plan.shape.delta.channels() * 4 + column * kDeltaHeadSize + worker.lane * 4),
        columns_{load_floats<4>(address_), load_floats<4>(address_ + kDeltaHeadSize)} {}

  __device__ __forceinline__ const Floats<4>& operator[](int i) const { return columns_[i]; }

  /// Sets state = decay * state + change * key. `change` holds a value for each column, and then the decay.
  __device__ __forceinline__ void update(const Floats<4>& key, const Floats<4>& change) {
#pragma unroll
    for (int i = 0; i < 8; ++i)
      columns_[i / 4][i % 4] = fmaf(change[2], columns_[i / 4][i % 4], change[i / 4] * key[i % 4]);
  }

  __device__ __forceinline__ void store() const {
#pragma unroll
    for (int i = 0; i < 2; ++i) *reinterpret_cast<Floats<4>*>(address_ + i * kDeltaHeadSize) = columns_[i];
  }

  __device__ __forceinline__ void note(int step, const Floats<4> (&keys)[Tokens],
                                       const Floats<4> (&changes)[Tokens]) const {
    const Journal journal = worker_.journal();
    const bool first_of_key =
        column_ == (key_row - worker_.lane * 4) * worker_.plan.value_heads_per_key_head.value;
#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      if (worker_.lane == 0) journal.changes(column_)[token] = changes[token];
      if (first_of_key) publish(journal.keys(step, token) + key_row, keys[token], step + 1);
    }
  }

  /// Applies the first `count` updates that `step` logged in the journal, and stores the state.
  __device__ __forceinline__ void replay(int step, int count) {
    const Journal journal = worker_.journal();
    Floats<4> keys[Tokens], changes[Tokens];
#pragma unroll
    for (int token = 0; token < Tokens; ++token) changes[token] = journal.changes(column_)[token];
    poll([&] {
      uint32_t pending = 0;
#pragma unroll
      for (int token = 0; token < Tokens; ++token)
        pending |= peek(keys[token], journal.keys(step, token) + key_row, step + 1);
      return pending;
    });
#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      if (token < count) update(keys[token], changes[token]);
    }
    store();
  }

  /// The index of this lane's first dimension within the projected queries, and likewise within the keys.
  const int key_row;

 private:
  const Worker<Tokens>& worker_;
  const int column_;
  float* const address_;
  Floats<4> columns_[2];
};

template <int Tokens, typename Visit>
__device__ __forceinline__ void for_own_columns(const Worker<Tokens>& worker, Visit visit) {
#pragma unroll 1
  for (int column = 2 * (blockIdx.x * kWorkerWarps + worker.warp); column < worker.plan.shape.delta.width();
       column += 2 * gridDim.x * kWorkerWarps) {
    visit(column);
  }
}

template <int Tokens>
__device__ __forceinline__ void run_delta(Worker<Tokens>& worker) {
  const DecodePlan& plan = worker.plan;
  const DeltaShape& shape = plan.shape.delta;
  const int step = worker.taken() / Tokens;
  for_own_columns(worker, [&](int column) {
    StateColumns state(worker, worker.state(worker.entry()), column);
    if (Tokens > 1 && step > 0) state.replay(step - 1, Tokens);

    const int head = column / kDeltaHeadSize;
    Floats<4> queries[Tokens], keys[Tokens];
    Floats<2> values[Tokens], gates[Tokens];
    poll([&] {
      uint32_t pending = 0;
#pragma unroll
      for (int token = 0; token < Tokens; ++token) {
        const uint32_t* projected = worker.scratch(plan.products[kDeltaIn].target, token);
        pending |=
            peek(queries[token], projected + state.key_row, worker.tag) |
            peek(keys[token], projected + state.key_row + shape.key_heads * kDeltaHeadSize, worker.tag) |
            peek(values[token], projected + shape.value_row() + column, worker.tag) |
            peek(gates[token], projected + shape.strength_row() + 2 * head, worker.tag);
      }
      return pending;
    });
    worker.clock.lap(kDeltaWait);

    Floats<4> changes[Tokens];
#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      const Floats<4>&query = queries[token], &key = keys[token];
      float sums[] = {dot(state[0], key), dot(state[1], key), dot(state[0], query), dot(state[1], query),
                      dot(key, key),      dot(query, query),  dot(query, key)};
      warp_sums(sums);
      const float key_scale = inverse_length(sums[4]), query_scale = inverse_length(sums[5]);
      const float strength = gates[token][0], decay = fast_exp(gates[token][1]);
      Floats<4>& change = changes[token] = {0, 0, decay};
      Floats<2> output;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        change[i] = strength * fmaf(-decay * key_scale, sums[i], values[token][i]) * key_scale;
        output[i] = query_scale * fmaf(decay, sums[2 + i], change[i] * sums[6]);
      }
      if (worker.lane == 0)
        publish(worker.scratch(plan.products[kDeltaOut].source + column, token), output, worker.tag);
      state.update(key, change);
    }
    if (Tokens == 1) state.store();
    if (Tokens > 1) state.note(step, keys, changes);
  });
  ++worker.delta_layer;
  worker.clock.lap(kDeltaLap);
}

/// Ends a verification launch whose last step had `accepted` tokens accepted: applies their updates to the
/// recurrent state, and rolls the convolution's history back past the rejected ones.
__device__ __forceinline__ void settle_state(Worker<kVerifyTokens>& worker, int accepted) {
  const DecodePlan& plan = worker.plan;
  const Share share = layer_share(plan, kDeltaIn);
  const int end = min(share.group(share.count) * kGroupRows, plan.shape.delta.channels());
  const auto for_each_slot = [&](auto visit) {
    worker.delta_layer = 0;
#pragma unroll 1
    for (int layer = 0; layer < plan.shape.layers; ++layer) {
      if (!plan.shape.is_delta[layer]) continue;
      visit(worker.state(plan.table[4 * layer]));
      ++worker.delta_layer;
    }
  };
  for_each_slot([&](float* slot) {
    for_own_columns(worker, [&](int column) {
      StateColumns(worker, slot, column).replay(worker.taken() / kVerifyTokens, accepted);
    });
  });
  for_each_slot([&](float* slot) {
    // Each warp rolls back different layers, so that their memory latencies overlap.
    if (worker.delta_layer % kWorkerWarps != worker.warp) return;
#pragma unroll 1
    for (int row = share.row(worker.lane); row < end; row += kWarpSize) {
      auto& stored = *reinterpret_cast<Floats<4>*>(slot + 4 * row);
      const auto dropped = load_floats<4>(worker.journal().dropped_inputs(row));
      Floats<4> history = stored;
#pragma unroll
      for (int token = kVerifyTokens - 1; token > 0; --token) {
        if (token >= accepted) history = {dropped[token], history[0], history[1], 0};
      }
      stored = history;
    }
  });
}

}  // namespace nk::megakernel
