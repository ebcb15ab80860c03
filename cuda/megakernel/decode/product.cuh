// The GEMVs of a layer, with their fused epilogues: biases, the MLP's activation, the residual add, and
// DeltaNet's convolution and gates.
#pragma once

#include "batch.cuh"

namespace nk::megakernel {

/// The epilogue of one output row for one token. It is made before the wait for the GEMV's input, which
/// hides the latency of its loads.
template <typename T, int Tokens>
class RowFinisher {
 public:
  __device__ __forceinline__ RowFinisher(Worker<Tokens>& worker, Stage stage, const Product& product,
                                         Share batch)
      : worker_(worker),
        stage_(stage),
        product_(product),
        // The MLP's gate and up rows give one output for each pair.
        outputs_(batch.count * (stage == kUp ? kGroupRows / 2 : kGroupRows)),
        row_(stage == kUp ? batch.first * (kGroupRows / 2) + worker.own_row() : batch.row(worker.own_row())),
        live_(worker.own_row() < outputs_) {
    if (live_) prepare(batch);
  }

  /// All lanes must call this, because it shuffles.
  __device__ __forceinline__ void finish() {
    const int token = worker_.own_token();
    const float norm = norm_factor(worker_), factor = product_.input == Input::kNormed ? norm : 1.f;
    float sum = fmaf(total(worker_, worker_.own_row()), factor, bias_);
    if (stage_ == kDeltaIn) {
      // The step's earlier tokens are the newest of the convolution's past inputs.
#pragma unroll
      for (int earlier = 0; earlier < Tokens - 1; ++earlier) {
        const float input = __shfl_sync(kAllLanes, sum, worker_.lane - token + earlier);
        if (earlier < token) history_ = {history_[1], history_[2], input, 0};
      }
    }
    if (!live_) return;
    if (stage_ == kUp) {
      const float up = fmaf(total(worker_, worker_.own_row() + outputs_), factor, constants_[0]);
      sum = (worker_.plan.shape.uses_gelu ? gelu(sum) : silu(sum)) * up;
      if (Tokens == 1 && has_experts(worker_.plan))
        sum *= worker_.shared().route.shares[worker_.plan.expert_width.quotient(row_)];
    }
    if (stage_ == kDeltaIn) sum = activate_delta(sum);
    if (product_.residual >= 0) sum += without_tag(__uint_as_float(residual_));
    const bool ends_layer = stage_ == kDown && product_.residual >= 0;
    publish<1>(worker_.scratch(product_.target + row_, token), {sum},
               ends_layer ? next_tag(worker_.tag) : worker_.tag);
    if (ends_layer) worker_.tap(row_, sum);
  }

 private:
  __device__ __forceinline__ void prepare(Share batch) {
    const DecodePlan& plan = worker_.plan;
    const StageEntry& entry = worker_.entry();
    if (plan.shape.has_biases) {
      const auto bias_of = [&](int index) {
        const auto [matrix, row] = locate(plan, stage_, batch, index);
        const Weights& weights = entry.matrices[matrix];
        return weights.bias && row < weights.rows ? float(in_global(static_cast<const T*>(weights.bias))[row])
                                                  : 0.f;
      };
      bias_ = bias_of(worker_.own_row());
      if (stage_ == kUp) constants_[0] = bias_of(worker_.own_row() + outputs_);
    }
    if (stage_ == kDeltaIn) {
      const DeltaShape& delta = plan.shape.delta;
      if (row_ < delta.channels()) {
        constants_ = load_floats<4>(in_global(entry.convolution) + 4 * row_);
        stored_history_ = reinterpret_cast<Floats<4>*>(worker_.state(entry)) + row_;
        history_ = *stored_history_;
      } else if (row_ >= delta.strength_row()) {
        // A head's write strength and decay are published side by side, so that one load reads both.
        const auto [matrix, head] = locate(plan, stage_, batch, worker_.own_row());
        live_ = head < delta.value_heads;
        row_ = delta.strength_row() + 2 * head + matrix % 2;
        if (live_) constants_ = {in_global(entry.log_rate)[head], in_global(entry.step_bias)[head]};
      }
    } else if (product_.residual >= 0) {
      // This same thread wrote the residual, so there is no need to poll for it.
      load_relaxed<1>(&residual_, worker_.scratch(product_.residual + row_, worker_.own_token()));
    }
  }

  __device__ __forceinline__ float activate_delta(float sum) const {
    const DeltaShape& delta = worker_.plan.shape.delta;
    if (row_ >= delta.strength_row()) {
      return row_ % 2 ? log_decay(sum, constants_[0], constants_[1]) : sigmoid(sum);
    }
    if (row_ < delta.channels()) {
      const int token = worker_.own_token();
      if (token == Tokens - 1) *in_global(stored_history_) = {history_[1], history_[2], sum, 0};
      if (Tokens > 1) worker_.journal().dropped_inputs(row_)[token] = history_[0];
      sum = dot(constants_, {history_[0], history_[1], history_[2], sum});
    }
    return silu(sum);
  }

  Worker<Tokens>& worker_;
  const Stage stage_;
  const Product& product_;
  const int outputs_;
  /// Where in the GEMV's output this thread's result goes, if it has one.
  int row_;
  bool live_;
  float bias_ = 0;
  /// The convolution's taps, the decay's rate and bias, or the up projection's bias.
  Floats<4> constants_{};
  Floats<4> history_{}, *stored_history_;
  uint32_t residual_ = 0;
};

template <typename T, int Tokens>
__device__ __forceinline__ void run_product(Worker<Tokens>& worker, Stage stage) {
  const DecodePlan& plan = worker.plan;
  const Product product = plan.products[stage];
  const Share share = layer_share(plan, stage);
  InputScale scale;
#pragma unroll 1
  for (int start = 0; start < share.count; start += kBatchGroups) {
    const Share batch = share.batch(start);
    RowFinisher<T, Tokens> finisher(worker, stage, product, batch);
    int column = 0;
#pragma unroll 1
    do {
      const Chunk chunk = chunk_at(plan, product, column);
      // An input of one chunk stays in shared memory for all batches.
      if (start == 0 || chunk.columns < product.columns) {
        scale = product.input == Input::kNormed ? receive_input<T, Input::kNormed>(worker, product, chunk)
                : product.input == Input::kGatedHeads
                    ? receive_input<T, Input::kGatedHeads>(worker, product, chunk)
                    : receive_input<T, Input::kPlain>(worker, product, chunk);
        worker.clock.lap(2 * stage);
      }
      store_squares(worker, kSquaresRow, scale.sum_of_squares);
      multiply_batch<T>(worker, stage, batch, chunk, scale.divisor);
    } while ((column += plan.chunk_columns) < product.columns);
    sync_workers();
    if (worker.warp < Tokens * kBatchRows / kWarpSize) finisher.finish();
    worker.finish_with_sums();
  }
  worker.clock.lap(2 * stage + 1);
}

}  // namespace nk::megakernel
