// The LM head. Most rows are first "screened" with an int8 copy, which halves the bytes read and still
// chooses exactly the token that the 16-bit weights would.
//
// Write a row as w = scale (q + e), where q is its int8 copy. By the Cauchy-Schwarz inequality, w . x is
// within scale |e| |x| of scale (q . x), so the int8 GEMV gives each logit a lower and an upper bound. A row
// whose upper bound is below another's lower bound cannot be the argmax, and keeps that upper bound as its
// logit. The few remaining rows are recomputed from the 16-bit weights, with the same arithmetic as rows that
// are not screened.
//
// Sampling without top-k or top-p is the same argmax with Gumbel noise added. For top-k, a row is ruled out
// only if k different blocks each have a logit that is known to be larger.
#pragma once

#include "batch.cuh"
#include "logits.cuh"
#include "reduce.cuh"

namespace nk::megakernel {

/// The producer's side of the int8 pass.
__device__ __forceinline__ void stream_compact_head(RingWriter& ring, const DecodePlan& plan,
                                                    int bytes_in_flight) {
  const Share share = head_share(plan, kScreen);
#pragma unroll 1
  for (int start = 0; start < share.count; start += batch_groups(true)) {
    const Share batch = share.batch(start, batch_groups(true));
    stream_plain(ring, plan, batch.count, {0, plan.shape.hidden}, bytes_in_flight, [&](int index) {
      return plan.compact_head + int64_t{batch.row(index)} * plan.shape.hidden * 2;
    });
  }
}

template <typename T, int Tokens>
class Head {
 public:
  __device__ __forceinline__ explicit Head(Worker<Tokens>& worker) : worker_(worker), plan_(worker.plan) {}

  /// Writes the logits, and returns the best candidate that this thread has seen for its own token.
  __device__ __forceinline__ uint64_t run(GridReducer<Tokens>& grid) {
    scale_ = receive_input<T, Input::kNormed>(worker_, plan_.products[kHead], whole_input());
    store_squares(worker_, kSquaresRow, scale_.sum_of_squares);
    store_squares(worker_, kOperandRow, operand_squares());
    sync_workers();
    factor_ = norm_factor(worker_);
    length_ = sqrtf(total(worker_, kOperandRow));
    worker_.finish_with_sums();
    worker_.clock.lap(2 * kHead);
    multiply_rows();
    worker_.clock.lap(2 * kHead + 1);
    if (kQuantized || plan_.screened_rows == 0) return best_;

    const uint64_t floor = larger(best_, candidate(bound_rows(), 0));
    worker_.clock.lap(2 * kScreen + 1);
    uint64_t floors[Tokens];
    spread_own(worker_, floor, floors);
    grid.max(floors, false, plan_.sampling.truncates() ? plan_.sampling.top_k : 1);
    recheck_candidates(floors);
    worker_.clock.lap(kRecheckLap);
    return best_;
  }

 private:
  /// The row of the partial sums that holds |x|^2. Before the first batch, all rows are free.
  static constexpr int kOperandRow = 0;
  /// Top-k (draw.cuh) treats logits this close as tied and keeps them all, so they must not be ruled out.
  static constexpr float kTieMargin = 0x1p-16f;

  __device__ __forceinline__ Chunk whole_input() const { return {0, plan_.shape.hidden}; }

  /// This warp's part of the squared length of x, for this thread's token.
  __device__ __forceinline__ float operand_squares() const {
    float own = 0;
#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      float squares = 0;
#pragma unroll 1
      for (int column = threadIdx.x * 4; column < plan_.shape.hidden; column += kPieceColumns) {
        const auto values = load_elements<4>(&shared_at<T>(worker_.input_address(token) + column * 2));
        squares += dot(values, values);
      }
      squares = warp_sum(squares);
      if (token == worker_.own_token()) own = squares;
    }
    return own * scale_.divisor * scale_.divisor;
  }

  /// Runs one batch: `multiply` stores the partial sums, and each `live` thread then passes its row's total
  /// to `finish`, which returns the logit.
  template <typename Multiply, typename Finish>
  __device__ __forceinline__ void run_batch(int row, bool live, Multiply multiply, Finish finish) {
    live &= row < plan_.shape.vocabulary;
    Adjustment adjust;
    if (live) adjust.prepare(worker_, row);
    multiply();
    sync_workers();
    if (live) plan_.logits_of(worker_.own_token())[row] = finish(total(worker_, worker_.own_row()), adjust);
    worker_.finish_with_sums();
  }

  template <typename Multiply>
  __device__ __forceinline__ void run_exact_batch(int row, int groups, Multiply multiply) {
    run_batch(row, worker_.own_row() < groups * kGroupRows, multiply,
              [&](float sum, const Adjustment& adjust) {
                const float logit = adjust(plan_, sum * factor_);
                best_ = larger(
                    best_, fabsf(logit) < INFINITY ? candidate(logit, row) : candidate(INFINITY, kNotFinite));
                return logit;
              });
  }

  __device__ __forceinline__ void multiply_rows() {
    const Share share = head_share(plan_, kHead);
#pragma unroll 1
    for (int start = 0; start < share.count; start += kBatchGroups) {
      const Share batch = share.batch(start);
      run_exact_batch(batch.row(worker_.own_row()), batch.count,
                      [&] { multiply_batch<T>(worker_, kHead, batch, whole_input(), scale_.divisor); });
    }
  }

  /// The int8 pass. Writes upper bounds as the logits, and returns the highest lower bound that this thread
  /// has seen.
  __device__ __forceinline__ float bound_rows() {
    const int count = head_share(plan_, kScreen).count;
    const auto row_at = [&](int batch) {
      return screened_row(plan_, batch * kCompactRows + worker_.own_row());
    };
    // A global load queues behind the streamed weights for as long as a batch takes, so each row's bound is
    // loaded one batch ahead.
    const auto bound_at = [&](int batch) {
      return plan_.bounds[min(row_at(batch) - plan_.first_screened_row(), plan_.screened_rows - 1)];
    };
    RowBound next = bound_at(0);
    float highest_lower = -INFINITY;
#pragma unroll 1
    for (int batch = 0; batch < count; batch += batch_groups(true)) {
      const int groups = min(batch_groups(true), count - batch);
      const RowBound bound = next;
      if (worker_.own_row() < kBatchRows) next = bound_at(batch + batch_groups(true));
      run_batch(
          row_at(batch), worker_.own_row() < groups * kCompactRows,
          [&] { multiply_plain<T, true>(worker_, {groups, 0, whole_input(), scale_.divisor}); },
          [&](float middle, const Adjustment& adjust) {
            const float reach = bound.radius * length_, factor = bound.scale * factor_;
            highest_lower = fmaxf(highest_lower, adjust(plan_, (middle - reach) * factor));
            return adjust(plan_, (middle + reach) * factor);
          });
    }
    return highest_lower;
  }

  /// Recomputes exactly every row group in which some upper bound reaches its token's floor. Each thread
  /// tests one group. A bound that is NaN rules nothing out.
  __device__ __forceinline__ void recheck_candidates(const uint64_t (&floors)[Tokens]) {
    const int count = head_share(plan_, kScreen).count * kCompactRows;
#pragma unroll 1
    for (int first = 0, side = 0; first < count; first += kWorkers * kGroupRows, side ^= 1) {
      const int index = first + threadIdx.x * kGroupRows, row = screened_row(plan_, index);
      bool remains = false;
      if (index < count) {
#pragma unroll
        for (int token = 0; token < Tokens; ++token) {
          const auto uppers = load_floats<kGroupRows>(plan_.logits_of(token) + row);
#pragma unroll
          for (int i = 0; i < kGroupRows; ++i)
            remains |=
                row + i < plan_.shape.vocabulary && !(uppers[i] < score_of(floors[token]) - kTieMargin);
        }
      }
      if (remains)
        prefetch_l2(weights_of(row), min(kGroupRows, plan_.shape.vocabulary - row) * plan_.shape.hidden * 2);
      auto& candidates = worker_.shared().sampler.candidates[side];
      candidates[worker_.warp] = __ballot_sync(kAllLanes, remains);
      sync_workers();
#pragma unroll 1
      for (int warp = 0; warp < kWorkerWarps; ++warp) {
        for (uint32_t lanes = candidates[warp]; lanes != 0; lanes &= lanes - 1)
          recheck(screened_row(plan_, first + (warp * kWarpSize + __ffs(lanes) - 1) * kGroupRows));
      }
    }
  }

  __device__ __forceinline__ const char* weights_of(int row) const {
    return row_address(worker_.entry().matrices[0], row);
  }

  __device__ __forceinline__ void recheck(int first_row) {
    run_exact_batch(first_row + worker_.own_row(), 1, [&] {
      float sums[4] = {};
#pragma unroll 1
      for (int piece = 0; piece < plan_.shape.hidden; piece += kPieceColumns) {
        const Slice<T> slice(worker_, piece, plan_.shape.hidden);
        SliceWeights weights;
        slice.load(weights, weights_of(first_row + worker_.lane / 4) + piece * 2);
        slice.multiply(sums, weights);
      }
      store_sum<T>(worker_, {1, 0, whole_input(), scale_.divisor}, 0, sums[0] + sums[3]);
    });
  }

  Worker<Tokens>& worker_;
  const DecodePlan& plan_;
  InputScale scale_;
  /// The norm's 1 / RMS factor, and |x|.
  float factor_, length_;
  uint64_t best_ = 0;
};

}  // namespace nk::megakernel
