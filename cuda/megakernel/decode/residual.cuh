// The start and end of a step's residual stream: the embedding lookup, and saving the final hidden state.
#pragma once

#include "worker.cuh"

namespace nk::megakernel {

/// Visits the rows of the residual stream that this thread adds to, for its own token.
template <int Tokens, typename Visit>
__device__ __forceinline__ void for_own_residuals(const Worker<Tokens>& worker, Visit visit) {
  const Share share = layer_share(worker.plan, kDown);
  if (worker.own_row() >= kBatchRows) return;
#pragma unroll 1
  for (int index = worker.own_row(); index < share.count * kGroupRows; index += kBatchRows)
    visit(share.row(index));
}

/// Publishes the input of the step's first GEMVs: the token's embedding and, for an MTP head, the hidden
/// state.
template <typename T, int Tokens>
__device__ __forceinline__ void publish_inputs(const Worker<Tokens>& worker, int token) {
  const DecodePlan& plan = worker.plan;
  const int target = plan.products[plan.stage(plan.first_product())].source;
  for_own_residuals(worker, [&](int row) {
    const T value = reinterpret_cast<const T*>(plan.embedding)[tiled_index(token, row, plan.shape.hidden)];
    publish<1>(worker.scratch(target + row, worker.own_token()), {float(value)}, worker.tag);
    if (Tokens == 1 && plan.shape.is_predictor)
      publish<1>(worker.scratch(plan.products[kJoinHidden].source + row), {plan.hidden[row]}, worker.tag);
  });
}

/// Saves the hidden state after the last layer, for the MTP head. The final norm's weights are applied but
/// not its 1 / RMS factor, since the MTP head normalizes its input again.
template <int Tokens>
__device__ __forceinline__ void keep_hidden(const Worker<Tokens>& worker) {
  const DecodePlan& plan = worker.plan;
  const int token = worker.own_token();
  float* hidden = plan.hidden + (plan.shape.is_predictor ? 0 : (worker.taken() + token) * plan.shape.hidden);
  for_own_residuals(worker, [&](int row) {
    Floats<1> residual;
    peek(residual, worker.scratch(plan.products[kHead].source + row, token), worker.tag);
    hidden[row] = residual[0] * worker.constants[row];
  });
}

}  // namespace nk::megakernel
