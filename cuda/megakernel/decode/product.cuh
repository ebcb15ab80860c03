// The GEMVs of a layer, with their fused epilogues: SwiGLU, the residual add, and DeltaNet's convolution and
// gates.
#pragma once

#include "multiply.cuh"

namespace nk::megakernel {

/// The epilogue of one output row for one token. `prepare` runs before the wait for the GEMV's input, which
/// hides the latency of its loads.
template <int Tokens>
class RowFinisher {
 public:
  __device__ __forceinline__ void prepare(const Worker<Tokens>& worker, Stage stage, const Product& product,
                                          int row) {
    if (stage == kDeltaIn) {
      const DeltaShape& delta = worker.plan.shape.delta;
      const float* taps = worker.constants + product.columns;
      const int head = min((row - delta.strength_row()) / 2, delta.value_heads - 1);
      const bool convolved = row < delta.channels();
      constants_ = load_floats<4>(taps + 4 * (convolved ? row : delta.channels() + max(head, 0)));
      if (convolved) history_ = load_floats<4>(worker.state() + 4 * row);
    } else if (product.residual >= 0) {
      // This same thread wrote the residual, so there is no need to poll for it.
      load_relaxed<1>(&residual_, worker.scratch(product.residual + row, worker.own_token()));
    }
  }

  /// All lanes must call this, because it shuffles. A lane that has no row passes false for `live`.
  __device__ __forceinline__ void finish(const Worker<Tokens>& worker, Stage stage, const Product& product,
                                         int row, bool live, float sum) {
    const int token = worker.own_token();
    if (stage == kDeltaIn) {
      // The step's earlier tokens are the newest of the convolution's past inputs.
#pragma unroll
      for (int earlier = 0; earlier < Tokens - 1; ++earlier) {
        const float input = __shfl_sync(kAllLanes, sum, worker.lane - token + earlier);
        if (earlier < token) history_ = {history_[1], history_[2], input, 0};
      }
    }
    if (stage == kUp) {
      sum = silu(sum) * __shfl_xor_sync(kAllLanes, sum, Tokens);
      live &= row % 2 == 0;
      row /= 2;
    }
    if (!live) return;
    if (stage == kDeltaIn) sum = activate_delta(worker, row, sum);
    if (product.residual >= 0) sum += without_tag(__uint_as_float(residual_));
    publish<1>(worker.scratch(product.target + row, token), {sum},
               stage == kDown ? next_tag(worker.tag) : worker.tag);
  }

 private:
  __device__ __forceinline__ float activate_delta(const Worker<Tokens>& worker, int row, float sum) const {
    const DeltaShape& delta = worker.plan.shape.delta;
    if (row >= delta.strength_row()) {
      return row % 2 ? log_decay(sum, constants_[0], constants_[1]) : sigmoid(sum);
    }
    if (row < delta.channels()) {
      const int token = worker.own_token();
      if (token == Tokens - 1)
        *reinterpret_cast<Floats<4>*>(worker.state() + 4 * row) = {history_[1], history_[2], sum, 0};
      if (Tokens > 1) worker.journal().dropped_inputs(row)[token] = history_[0];
      sum = dot(constants_, {history_[0], history_[1], history_[2], sum});
    }
    return silu(sum);
  }

  Floats<4> constants_{}, history_{};
  uint32_t residual_ = 0;
};

template <typename T, int Tokens>
__device__ __forceinline__ void run_product(Worker<Tokens>& worker, Stage stage) {
  const DecodePlan& plan = worker.plan;
  const Product product = plan.products[stage];
  const Share share = layer_share(plan, stage);
  const bool normed = product.residual < 0 || stage == kJoinHidden;
  InputScale scale;
#pragma unroll 1
  for (int batch = 0; batch < share.count; batch += kBatchGroups) {
    const int groups = min(kBatchGroups, share.count - batch);
    const int row = share.row(batch * kGroupRows + worker.own_row());
    const bool live = worker.own_row() < groups * kGroupRows;
    RowFinisher<Tokens> finisher;
    if (live) finisher.prepare(worker, stage, product, row);
    if (batch == 0) {
      scale = normed               ? receive_input<T, Input::kNormed>(worker, product)
              : stage == kDeltaOut ? receive_input<T, Input::kGatedHeads>(worker, product)
                                   : receive_input<T, Input::kPlain>(worker, product);
      worker.clock.lap(2 * stage);
    }
    store_squares(worker, kSquaresRow, scale.sum_of_squares);
    multiply_batch<T, false>(worker, groups, product.columns, scale);
    sync_workers();
    if (worker.warp < Tokens * kBatchRows / kWarpSize) {
      const float factor = norm_factor(worker);
      finisher.finish(worker, stage, product, row, live,
                      total(worker, worker.own_row()) * (normed ? factor : 1.f));
    }
    worker.side ^= 1;
  }
  worker.clock.lap(2 * stage + 1);
}

}  // namespace nk::megakernel
