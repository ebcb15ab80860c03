// One step of the gated delta rule.
//
// A head's value columns do not depend on each other, so each warp takes two of them, with the 128 keys
// spread over its lanes. The output follows from the old state, and is on its way before the new state is
// stored.
#pragma once

#include "decode_plan.cuh"

namespace nk::megakernel {

template <int Tokens>
__device__ __forceinline__ void run_delta(Worker<Tokens>& worker) {
  const DecodePlan& plan = worker.plan;
  const DeltaShape& shape = plan.shape.delta;
#pragma unroll 1
  for (int column = 2 * (blockIdx.x * kWorkerWarps + worker.warp); column < shape.width();
       column += 2 * gridDim.x * kWorkerWarps) {
    const int offset = shape.channels() * 4 + column * kDeltaHeadSize + worker.lane * 4;
    Floats<4> state[2] = {load_floats<4>(worker.state + offset),
                          load_floats<4>(worker.state + offset + kDeltaHeadSize)};

    const int head = column / kDeltaHeadSize;
    const int query_row = plan.value_heads_per_key_head.quotient(head) * kDeltaHeadSize + worker.lane * 4;
    Floats<4> queries[Tokens], keys[Tokens];
    Floats<2> values[Tokens], gates[Tokens];
    poll([&] {
      uint32_t pending = 0;
#pragma unroll
      for (int token = 0; token < Tokens; ++token) {
        const uint32_t* projected = worker.scratch(plan.products[kDeltaIn].target, token);
        pending |= peek(queries[token], projected + query_row, worker.tag) |
                   peek(keys[token], projected + query_row + shape.key_heads * kDeltaHeadSize, worker.tag) |
                   peek(values[token], projected + shape.value_row() + column, worker.tag) |
                   peek(gates[token], projected + shape.strength_row() + 2 * head, worker.tag);
      }
      return pending;
    });
    worker.clock.lap(kDeltaWait);

#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      const Floats<4>&query = queries[token], &key = keys[token];
      float sums[] = {dot(state[0], key), dot(state[1], key), dot(state[0], query), dot(state[1], query),
                      dot(key, key),      dot(query, query),  dot(query, key)};
      warp_sums(sums);
      const float key_scale = inverse_length(sums[4]), query_scale = inverse_length(sums[5]);
      const float strength = gates[token][0], decay = fast_exp(gates[token][1]);
      Floats<2> change, output;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        change[i] = strength * fmaf(-decay * key_scale, sums[i], values[token][i]) * key_scale;
        output[i] = query_scale * fmaf(decay, sums[2 + i], change[i] * sums[6]);
      }
      if (worker.lane == 0)
        publish(worker.scratch(plan.products[kDeltaOut].source + column, token), output, worker.tag);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int k = 0; k < 4; ++k) state[i][k] = fmaf(decay, state[i][k], change[i] * key[k]);
        *reinterpret_cast<Floats<4>*>(worker.state_after(token) + offset + i * kDeltaHeadSize) = state[i];
      }
    }
  }
  worker.state += shape.state_floats();
  worker.clock.lap(kDeltaLap);
}

}  // namespace nk::megakernel
