// What happens to the residual stream outside the GEMVs: the embedding lookup, adding a block's normed
// result, and saving the final hidden state.
#pragma once

#include "quantized.cuh"

namespace nk::megakernel {

/// Visits the rows of the residual stream that this thread adds to, for its own token.
template <int Tokens, typename Visit>
__device__ __forceinline__ void for_own_residuals(const Worker<Tokens>& worker, Visit visit) {
  const Share share = layer_share(worker.plan, kDown);
  // All lanes go round the loop together, or ptxas cannot prove that the warp is converged afterwards.
#pragma unroll 1
  for (int start = 0; start < share.count; start += kBatchGroups) {
    const Share batch = share.batch(start);
    if (worker.own_row() < batch.count * kGroupRows) visit(batch.row(worker.own_row()));
  }
}

/// Publishes the input of the step's first GEMVs: the token's embedding and, for an MTP head, the hidden
/// state.
template <typename T, int Tokens>
__device__ __forceinline__ void publish_inputs(const Worker<Tokens>& worker, int token) {
  const DecodePlan& plan = worker.plan;
  const int target = plan.products[stage_at(plan, plan.first_product())].source;
  const Weights& embedding = worker.entry().matrices[1];
  for_own_residuals(worker, [&](int row) {
    const float value = is_quantized(embedding)
                            ? quantized_weight(embedding, plan.shape.hidden, token, row)
                            : float(reinterpret_cast<const T*>(row_address(embedding, token))[row]);
    publish<1>(worker.scratch(target + row, worker.own_token()), {value * plan.shape.embedding_scale},
               worker.tag);
    if (Tokens == 1 && plan.shape.is_predictor)
      publish<1>(worker.scratch(plan.products[kJoinHidden].source + row), {plan.hidden[row]}, worker.tag);
  });
}

/// Adds the result of `stage`, after an RMS norm, to the residual stream. Each block reads the whole result
/// for its sum of squares, and then updates its own rows.
template <int Tokens>
__device__ __forceinline__ void add_normed_result(Worker<Tokens>& worker, Stage stage) {
  constexpr int kTogether = 4;  // loads in flight at once
  const DecodePlan& plan = worker.plan;
  if (layer_share(plan, kDown).count == 0) return;
  const int hidden = plan.shape.hidden, result = plan.products[stage].target;
#pragma unroll 1
  for (int token = 0; token < Tokens; ++token) {
    float squares = 0;
#pragma unroll 1
    for (int first = 0; first < hidden; first += kTogether * kPieceColumns) {
      const int column = first + threadIdx.x * 4;
      Floats<4> values[kTogether];
      poll([&] {
        uint32_t pending = 0;
#pragma unroll
        for (int i = 0; i < kTogether; ++i)
          pending |=
              peek(values[i], worker.scratch(result + min(column + i * kPieceColumns, hidden - 4), token),
                   worker.tag);
        return pending;
      });
#pragma unroll
      for (int i = 0; i < kTogether; ++i)
        squares += column + i * kPieceColumns < hidden ? dot(values[i], values[i]) : 0;
    }
    squares = warp_sum(squares);
    if (token == worker.own_token()) store_squares(worker, kSquaresRow, squares);
  }
  sync_workers();
  const float factor = norm_factor(worker);
  worker.finish_with_sums();
  const int before_mixer = plan.products[kHead].source, before_mlp = plan.products[kUp].source;
  const bool ends_layer = stage == kDown;
  for_own_residuals(worker, [&](int row) {
    // This same thread wrote both values, so there is no need to poll for them.
    Floats<1> value, residual;
    peek(value, worker.scratch(result + row, worker.own_token()), worker.tag);
    peek(residual, worker.scratch((ends_layer ? before_mlp : before_mixer) + row, worker.own_token()),
         worker.tag);
    const float sum = fmaf(value[0] * factor, in_global(worker.entry().result_norm)[row], residual[0]);
    publish<1>(worker.scratch((ends_layer ? before_mixer : before_mlp) + row, worker.own_token()), {sum},
               ends_layer ? next_tag(worker.tag) : worker.tag);
    worker.tap(row, sum);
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
    hidden[row] = residual[0] * in_global(worker.entry().norm)[row];
  });
}

}  // namespace nk::megakernel
