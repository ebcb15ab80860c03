// The matrix-vector product that all seven stages are made of, with what comes before and after it.
//
// Blocks share out the rows. Within a block each warp takes 128 of every 1,024 columns, so it needs only its
// own slices of the input and starts as soon as those arrive. A norm's scale is applied to the finished sums.
//
// One tensor-core product takes 8 rows by 32 columns of weights as its 16 x 16 left operand. Columns 2t and
// 2t + 1 of the right operand hold the two halves of token t's input, so four tokens cost no more than one.
#pragma once

#include "decode_plan.cuh"

namespace nk::megakernel {

/// What a warp has learnt of the input.
struct InputScale {
  float sum_of_squares = 0;
  /// What it has divided its slices by.
  float divisor = 1;
};

enum class Input { kPlain, kNormed, kGatedHeads };

/// Receives this warp's slices of `Pieces` pieces of the input, and leaves them in shared memory as T.
template <typename T, Input Kind, int Pieces, int Tokens>
__device__ __forceinline__ void receive_slices(Worker<Tokens>& worker, const Product& product,
                                               int first_column, InputScale (&scales)[Tokens]) {
  const DecodePlan& plan = worker.plan;
  const int column = first_column + threadIdx.x * 4;
  Floats<4> values[Tokens][Pieces], gates[Tokens][Pieces], weights[Pieces];
  int clamped[Pieces];
#pragma unroll
  for (int i = 0; i < Pieces; ++i) {
    clamped[i] = min(column + i * kPieceColumns, product.columns - 4);
    if (Kind == Input::kNormed) weights[i] = load_floats<4>(worker.constants + clamped[i]);
  }
  const auto receive = [&](Floats<4>(&into)[Tokens][Pieces], int source) {
    poll([&] {
      uint32_t pending = 0;
#pragma unroll
      for (int token = 0; token < Tokens; ++token) {
#pragma unroll
        for (int i = 0; i < Pieces; ++i) {
          pending |= peek(into[token][i], worker.scratch(source, token) + clamped[i], worker.tag);
        }
      }
      return pending;
    });
  };
  Floats<4> head_norm;
  if (Kind == Input::kGatedHeads) {
    head_norm = load_floats<4>(worker.constants + worker.lane * 4);
    receive(gates, plan.products[kDeltaIn].target + plan.shape.delta.channels());
  }
  receive(values, product.source);

#pragma unroll
  for (int token = 0; token < Tokens; ++token) {
    InputScale& scale = scales[token];
#pragma unroll
    for (int i = 0; i < Pieces; ++i) {
      if (column + i * kPieceColumns >= product.columns) values[token][i] = {};
      if (Kind == Input::kNormed) scale.sum_of_squares += dot(values[token][i], values[token][i]);
    }
    // Before its norm the residual stream may be out of float16's range.
    constexpr bool kRescale = Kind == Input::kNormed && !kIsBFloat16<T>;
    if (kRescale && first_column == 0) {
      scale.divisor = __fdividef(1.f, inverse_rms(warp_sum(scale.sum_of_squares), plan.shape.norm));
    }
#pragma unroll
    for (int i = 0; i < Pieces; ++i) {
      static_assert(kSliceColumns == kDeltaHeadSize);
      Floats<4> slice = values[token][i];
      if (Kind == Input::kGatedHeads)
        slice = normalize_head(slice, head_norm, plan.shape.delta.norm) * gates[token][i];
      if (kRescale) slice = slice * __fdividef(1.f, scale.divisor);
      if (Kind == Input::kNormed) slice = slice * weights[i];
      if (Pieces == 1 || (Pieces == 2 && Tokens == 1) || first_column + i * kPieceColumns < product.columns) {
        store_elements(&shared_at<T>(worker.input_address(token) + (column + i * kPieceColumns) * 2), slice);
      }
    }
  }
}

/// Returns the scale of this thread's own token, with the sum of squares taken over the warp.
template <typename T, Input Kind, int Tokens>
__device__ __forceinline__ InputScale receive_input(Worker<Tokens>& worker, const Product& product) {
  // The gates of several tokens take half of the registers.
  constexpr int kMostPieces = Kind == Input::kGatedHeads && Tokens > 1 ? 2 : 4;
  InputScale scales[Tokens];
  if (product.columns <= kPieceColumns) {
    receive_slices<T, Kind, 1>(worker, product, 0, scales);
  } else if (kMostPieces > 2 && product.columns <= 2 * kPieceColumns) {
    receive_slices<T, Kind, 2>(worker, product, 0, scales);
  } else {
#pragma unroll 1
    for (int column = 0; column < product.columns; column += kMostPieces * kPieceColumns) {
      receive_slices<T, Kind, kMostPieces>(worker, product, column, scales);
    }
  }
  __syncwarp();
  InputScale own;
#pragma unroll
  for (int token = 0; token < Tokens; ++token) {
    if (Kind == Input::kNormed) scales[token].sum_of_squares = warp_sum(scales[token].sum_of_squares);
    if (token == worker.own_token()) own = scales[token];
  }
  return own;
}

/// Multiplies the ring's next `groups` groups of rows by the input, and leaves this warp's sums in shared
/// memory.
template <typename T, int Tokens>
__device__ __forceinline__ void multiply_batch(Worker<Tokens>& worker, int groups, int columns,
                                               InputScale scale) {
  const int lane = worker.lane;
  float sums[kBatchGroups][4] = {};
#pragma unroll 1
  for (int piece = 0; piece < columns; piece += kPieceColumns) {
    uint32_t input[2][4], offsets[2];
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const int column = worker.warp * kSliceColumns + tile * kPanelColumns;
      load_matrices(input[tile], worker.input_address(lane / 2u % Tokens) + (piece + column) * 2 +
                                     lane / 8 * 32 + lane % 2 * 16);
      // Past the last column the input is zero, and any tile of real weights will do.
      offsets[tile] = (piece + column < columns ? column / kPanelColumns * kTileBytes : 0) +
                      swizzled_offset<kGroupRows>(lane % 8, lane / 8);
    }
    // A group is multiplied while the next one's weights are on their way to the registers.
    uint32_t weights[2][4][4], slots[2];
    const auto load = [&](int group) {
      const uint32_t slot = slots[group % 2] = worker.ring.acquire();
#pragma unroll
      for (int i = 0; i < 4; ++i) load_matrices(weights[group % 2][i], slot + (offsets[i / 2] ^ i % 2 * 64));
    };
    load(0);
#pragma unroll
    for (int group = 0; group < kBatchGroups; ++group) {
      const bool last = group + 1 == kBatchGroups || group + 1 == groups;
      if (!last) load(group + 1);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t* halves = input[i / 2] + i % 2 * 2;
        mma_16x8x16<T>(sums[group], weights[group % 2][i], halves[0], halves[1]);
      }
      // ptxas would move the release above the products. A zero that it cannot see through ties it to the
      // loads.
      const auto& used = weights[group % 2];
      const uint32_t zero = (used[0][3] | used[1][3] | used[2][3] | used[3][3]) & worker.plan.slots >> 31;
      Ring::release(slots[group % 2] + zero);
      if (last) break;
    }
  }
  if (lane % 4 >= Tokens) return;
  PartialSums<Tokens>& partial = worker.shared().sums[worker.side];
#pragma unroll
  for (int group = 0; group < kBatchGroups; ++group) {
    const float sum = sums[group][0] + sums[group][3];
    partial.part(group * kGroupRows + lane / 4, worker.own_token(), worker.warp) =
        kIsBFloat16<T> ? sum : sum * scale.divisor;
  }
}

/// Finishes one row for one token. It is made before the wait for the input, so that its loads cost no time.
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
      if (convolved) history_ = load_floats<4>(worker.state + 4 * row);
    } else if (product.residual >= 0) {
      // This thread wrote it.
      load_relaxed<1>(&residual_, worker.scratch(product.residual + row, worker.own_token()));
    } else if (stage == kHead && worker.plan.sampling.repetition_penalty != 1) {
      seen_ = worker.plan.seen[row];
#pragma unroll
      for (int token = 1; token < Tokens; ++token)
        seen_ |= token <= worker.own_token() && row == worker.drafted(token);
    }
  }

  /// All lanes call this; those with no row are not `live`.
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
    if (stage == kHead) {
      const float penalty = worker.plan.sampling.repetition_penalty;
      worker.plan.logits[token * product.groups * kGroupRows + row] = !seen_    ? sum
                                                                      : sum > 0 ? __fdividef(sum, penalty)
                                                                                : sum * penalty;
      return;
    }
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
      *reinterpret_cast<Floats<4>*>(worker.state_after(worker.own_token()) + 4 * row) = {history_[1],
                                                                                         history_[2], sum, 0};
      sum = dot(constants_, {history_[0], history_[1], history_[2], sum});
    }
    return silu(sum);
  }

  Floats<4> constants_{}, history_{};
  uint32_t residual_ = 0, seen_ = 0;
};

__device__ __forceinline__ float total(const Floats<kWorkerWarps> parts) {
  return ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
}

template <typename T, int Tokens>
__device__ __forceinline__ void run_product(Worker<Tokens>& worker, Stage stage) {
  const DecodePlan& plan = worker.plan;
  const Product product = plan.products[stage];
  const int first = plan.first_group(product, blockIdx.x), end = plan.first_group(product, blockIdx.x + 1);
  const bool normed = product.residual < 0;
  InputScale scale;
#pragma unroll 1
  for (int batch = first; batch < end; batch += kBatchGroups) {
    const int groups = min(kBatchGroups, end - batch);
    const int row = batch * kGroupRows + worker.own_row(), token = worker.own_token();
    const bool live = worker.own_row() < groups * kGroupRows;
    RowFinisher<Tokens> finisher;
    if (live) finisher.prepare(worker, stage, product, row);
    if (batch == first) {
      scale = normed               ? receive_input<T, Input::kNormed>(worker, product)
              : stage == kDeltaOut ? receive_input<T, Input::kGatedHeads>(worker, product)
                                   : receive_input<T, Input::kPlain>(worker, product);
      worker.clock.lap(2 * stage);
    }
    PartialSums<Tokens>& sums = worker.shared().sums[worker.side];
    sums.part(kBatchRows, token, worker.warp) = scale.sum_of_squares;
    multiply_batch<T>(worker, groups, product.columns, scale);
    sync_workers();
    if (worker.warp < Tokens * kBatchRows / kWarpSize) {
      const float factor = inverse_rms(total(sums.all(kBatchRows, token)), plan.shape.norm);
      finisher.finish(worker, stage, product, row, live,
                      total(sums.all(worker.own_row(), token)) * (normed ? factor : 1.f));
    }
    worker.side ^= 1;
  }
  worker.clock.lap(2 * stage + 1);
}

/// Pushes the pieces that `run_product` takes.
__device__ __forceinline__ void stream_product(RingWriter& ring, const DecodePlan& plan,
                                               const Product& product, const char* weights,
                                               int bytes_in_flight) {
  constexpr int kColumnBytes = kGroupRows * 2;
  const int end = plan.first_group(product, blockIdx.x + 1);
  for (int batch = plan.first_group(product, blockIdx.x); batch < end; batch += kBatchGroups) {
    for (int column = 0; column < product.columns; column += kPieceColumns) {
      const char* source = weights + (int64_t{batch} * product.columns + column) * kColumnBytes;
      const int bytes = min(kPieceColumns, product.columns - column) * kColumnBytes;
      const int in_flight = copies_in_flight(plan, bytes, bytes_in_flight);
#pragma unroll 1
      for (int left = min(kBatchGroups, end - batch); left > 0; --left) {
        ring.push(source, bytes, in_flight, true);
        source += product.columns * kColumnBytes;
      }
    }
  }
}

/// Starts the residual stream. Each row is written by the thread that will add to it.
template <typename T, int Tokens>
__device__ __forceinline__ void publish_embedding(Worker<Tokens>& worker, int token) {
  const DecodePlan& plan = worker.plan;
  const Product& down = plan.products[kDown];
  const int end = plan.first_group(down, blockIdx.x + 1) * kGroupRows;
  if (worker.own_row() >= kBatchRows) return;
#pragma unroll 1
  for (int row = plan.first_group(down, blockIdx.x) * kGroupRows + worker.own_row(); row < end;
       row += kBatchRows) {
    const T value = reinterpret_cast<const T*>(plan.embedding)[tiled_index(token, row, plan.shape.hidden)];
    publish<1>(worker.scratch(down.target + row, worker.own_token()), {float(value)}, worker.tag);
  }
}

}  // namespace nk::megakernel
