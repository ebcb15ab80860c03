// One token of the gated delta rule.
//
// A head's value columns do not depend on each other, so each warp takes two of them, with the 128 keys
// spread over its lanes. The output follows from the old state, and is on its way before the new state is
// stored.
#pragma once

#include "decode_plan.cuh"

namespace nk::megakernel {

__device__ __forceinline__ void run_delta(Worker& worker) {
  const DecodePlan& plan = worker.plan;
  const DeltaShape& shape = plan.shape.delta;
  const uint32_t* projected = worker.scratch(plan.products[kDeltaIn].target);
#pragma unroll 1
  for (int column = 2 * (blockIdx.x * kWorkerWarps + worker.warp); column < shape.width();
       column += 2 * gridDim.x * kWorkerWarps) {
    auto* stored =
        reinterpret_cast<Floats<4>*>(worker.state + shape.channels() * 4 + column * kDeltaHeadSize) +
        worker.lane;
    Floats<4> state[2] = {stored[0], stored[kWarpSize]};

    const int head = column / kDeltaHeadSize;
    const uint32_t* query_address =
        projected + plan.value_heads_per_key_head.quotient(head) * kDeltaHeadSize + worker.lane * 4;
    Floats<4> query, key;
    Floats<2> value, gates;
    poll([&] {
      return peek(query, query_address, worker.tag) |
             peek(key, query_address + shape.key_heads * kDeltaHeadSize, worker.tag) |
             peek(value, projected + shape.value_row() + column, worker.tag) |
             peek(gates, projected + shape.strength_row() + 2 * head, worker.tag);
    });
    worker.clock.lap(kDeltaWait);

    float sums[] = {dot(state[0], key), dot(state[1], key), dot(state[0], query), dot(state[1], query),
                    dot(key, key),      dot(query, query),  dot(query, key)};
    warp_sums(sums);
    const float key_scale = inverse_length(sums[4]), query_scale = inverse_length(sums[5]);
    const float strength = gates[0], decay = fast_exp(gates[1]);
    Floats<2> change, output;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      change[i] = strength * (value[i] - decay * key_scale * sums[i]) * key_scale;
      output[i] = query_scale * (decay * sums[2 + i] + change[i] * sums[6]);
    }
    if (worker.lane == 0)
      publish(worker.scratch(plan.products[kDeltaOut].source + column), output, worker.tag);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int k = 0; k < 4; ++k) state[i][k] = decay * state[i][k] + change[i] * key[k];
      stored[i * kWarpSize] = state[i];
    }
  }
  worker.state += shape.state_floats();
  worker.clock.lap(kDeltaLap);
}

}  // namespace nk::megakernel
