// Chooses a token's experts from the router's logits. Every block does so by itself, which saves an exchange.
// The producer waits for the choice, so this is the one place where it cannot run ahead.
#pragma once

#include "logits.cuh"

namespace nk::megakernel {

static_assert(kMaxExperts <= kWorkers && kMaxExperts <= kTagMask + 1 && kExpertColumns == kSliceColumns);

/// A block with no rows of the experts must not read the logits, since nothing would wait for it to do so.
__device__ __forceinline__ bool reads_route(const DecodePlan& plan) {
  return has_experts(plan) && layer_share(plan, kUp).count + layer_share(plan, kDown).count > 0;
}

/// Thread i finds the rank of expert i. The ranks are a permutation even if some logits are NaN.
__device__ __forceinline__ void choose_experts(Worker<1>& worker) {
  const DecodePlan& plan = worker.plan;
  const MixtureShape& mixture = plan.shape.mixture;
  Route& route = worker.shared().route;
  const int expert = threadIdx.x;
  const bool exists = expert < mixture.experts;
  const uint32_t* logits = worker.scratch(plan.products[kRouter].target);
  sync_workers();  // attention has used the same shared memory
  Floats<1> logit, shared_gate;
  poll([&] {
    return peek(logit, logits + (exists ? expert : 0), worker.tag) |
           peek(shared_gate, logits + (mixture.has_shared ? plan.first_rows[kRouter][1] : 0), worker.tag);
  });
  // The byte that held the tag breaks ties, in favour of the lower expert.
  const uint32_t key = exists ? uint32_t(candidate(logit[0], 0) >> 32) & ~kTagMask | kTagMask - expert : 0;
  route.keys[expert] = key;
  sync_workers();
  int rank = 0;
#pragma unroll 8
  for (int other = 0; other < mixture.experts; other += 4) {
    for (const uint32_t theirs : reinterpret_cast<const Run<uint32_t, 4>&>(route.keys[other]).values)
      rank += theirs > key;
  }
  if (exists && rank < mixture.active) route.experts[rank] = expert, route.shares[rank] = logit[0];
  if (expert == 0) route.experts[mixture.active] = 0;
  sync_workers();
  if (expert == 0) worker.shared().routed_layers = worker.shared().routed_layers + 1;
  if (worker.warp > 0) return;

  const float top = route.shares[0];
  const float own = expert < mixture.active ? fast_exp(route.shares[expert] - top) : 0;
  float sum = mixture.renormalizes ? own : 0;
#pragma unroll 1
  for (int first = 0; first < (mixture.renormalizes ? 0 : mixture.experts); first += kWarpSize) {
    if (first + expert < mixture.experts)
      sum += fast_exp(score_of(uint64_t{route.keys[first + expert]} << 32) - top);
  }
  sum = warp_sum(sum);
  route.shares[expert] = expert < mixture.active ? __fdividef(own, sum) : sigmoid(shared_gate[0]);
}

}  // namespace nk::megakernel
