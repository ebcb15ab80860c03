// Helpers for logits: the repetition penalty, Gumbel noise, and which block owns
// each token.
#pragma once

#include "primitives/sampling.h"
#include "worker.cuh"

namespace nk::megakernel {

using sampling::candidate, sampling::score_of, sampling::token_of;

/// The Gumbel noise for sampling the successor of the step's token `index`. An MTP head uses the noise that
/// the main model will use for the same token, so that more draft tokens are accepted.
template <int Tokens>
__device__ __forceinline__ sampling::Noise noise_for(const Worker<Tokens>& worker, int index) {
  return {worker.plan.sampling.seed, worker.position + index + worker.plan.shape.is_predictor};
}

/// Applies the repetition penalty and the noise to one row of the LM head, for this thread's token. It is
/// monotonic in the logit, so it can be applied to the int8 head's bounds too.
class Adjustment {
 public:
  template <int Tokens>
  __device__ __forceinline__ void prepare(const Worker<Tokens>& worker, int row) {
    const Sampling& sampling = worker.plan.sampling;
    if (sampling.temperature > 0 && !sampling.truncates())
      noise_ = sampling.temperature * noise_for(worker, worker.own_token())(row);
    if (sampling.repetition_penalty == 1) return;
    seen_ = worker.plan.seen[row];
#pragma unroll
    for (int token = 1; token < Tokens; ++token)
      seen_ |= token <= worker.own_token() && row == worker.drafted(token);
  }

  __device__ __forceinline__ float operator()(const DecodePlan& plan, float logit) const {
    const float penalty = plan.sampling.repetition_penalty;
    return (!seen_ ? logit : logit > 0 ? __fdividef(logit, penalty) : logit * penalty) + noise_;
  }

 private:
  uint32_t seen_ = 0;
  float noise_ = 0;
};

/// Prepares a per-token maximum: puts `own` at the index of this thread's token, and 0 (the smallest sort
/// key) at the others.
template <int Tokens>
__device__ __forceinline__ void spread_own(const Worker<Tokens>& worker, uint64_t own,
                                           uint64_t (&all)[Tokens]) {
#pragma unroll
  for (int token = 0; token < Tokens; ++token) all[token] = token == worker.own_token() ? own : 0;
}

/// Maps an index among this block's int8 rows to a row of the LM head.
__device__ __forceinline__ int screened_row(const DecodePlan& plan, int index) {
  return plan.first_screened_row() + head_share(plan, kScreen).row<kCompactRows>(index);
}

/// Whether this block computes the logit of `token`.
__device__ __forceinline__ bool owns_token(const DecodePlan& plan, int token) {
  const int screened = token - plan.first_screened_row();
  return plan.blocks.remainder(screened < 0 ? token / kGroupRows : screened / kCompactRows) == blockIdx.x;
}

/// Calls `visit(token, logit)` for each logit that this block computed for the step's token `index`.
template <typename Visit>
__device__ __forceinline__ void visit_own_logits(const DecodePlan& plan, int index, Visit visit) {
  constexpr int kTogether = 8;  // loads in flight at once
  const Share share = head_share(plan, kHead);
  const int unscreened = share.count * kGroupRows,
            count = unscreened + head_share(plan, kScreen).count * kCompactRows;
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += kTogether * kWorkers) {
    int tokens[kTogether];
    float logits[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int own = first + i * kWorkers;
      // An index past this block's last row maps past the vocabulary, and so is skipped.
      tokens[i] = own < unscreened ? share.row(own) : screened_row(plan, own - unscreened);
      logits[i] = tokens[i] < plan.shape.vocabulary ? plan.logits_of(index)[tokens[i]] : 0;
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      if (tokens[i] < plan.shape.vocabulary) visit(tokens[i], logits[i]);
    }
  }
}

}  // namespace nk::megakernel
