// Loads a GEMV's input vector into shared memory. Each warp multiplies 128 of every 1,024 columns (split-K),
// so it needs only its own slices of the input, and starts as soon as those arrive.
#pragma once

#include "worker.cuh"

namespace nk::megakernel {

/// The statistics of one warp's slices of the input.
struct InputScale {
  float sum_of_squares = 0;
  /// What the warp divided its slices by to keep them in float16's range. Its sums are multiplied by this.
  float divisor = 1;
};

/// The columns of a GEMV that are in shared memory together.
struct Chunk {
  int first, columns;
};

__device__ __forceinline__ Chunk chunk_at(const DecodePlan& plan, const Product& product, int first) {
  return {first, min(plan.chunk_columns, product.columns - first)};
}

/// Receives this warp's slices of `Pieces` pieces of a chunk, from its column `first_column` on, and leaves
/// them in shared memory as T.
template <typename T, Input Kind, int Pieces, int Tokens>
__device__ __forceinline__ void receive_slices(Worker<Tokens>& worker, const Product& product, Chunk chunk,
                                               int first_column, InputScale (&scales)[Tokens]) {
  const DecodePlan& plan = worker.plan;
  const int column = first_column + threadIdx.x * 4;
  Floats<4> values[Tokens][Pieces], gates[Tokens][Pieces], weights[Pieces];
  int clamped[Pieces];
#pragma unroll
  for (int i = 0; i < Pieces; ++i) {
    clamped[i] = chunk.first + min(column + i * kPieceColumns, chunk.columns - 4);
    if (kQuantized && Kind == Input::kGatedHeads) {
      if (const int* order = worker.entry().matrices[0].column_order) clamped[i] = __ldg(order + clamped[i]);
    }
    if (Kind == Input::kNormed) weights[i] = load_floats<4>(in_global(worker.entry().norm) + clamped[i]);
  }
  const auto receive = [&](Floats<4>(&into)[Tokens][Pieces], int source) {
    const auto receive_tokens = [&](int first, int end) {
      poll([&] {
        uint32_t pending = 0;
#pragma unroll
        for (int token = first; token < end; ++token) {
#pragma unroll
          for (int i = 0; i < Pieces; ++i) {
            pending |= peek(into[token][i], worker.scratch(source, token) + clamped[i], worker.tag);
          }
        }
        return pending;
      });
    };
    // All tokens arrive at about the same time, so spin on the first alone: polling them all would slow the
    // very writes that are awaited.
    receive_tokens(0, 1);
    if (Tokens > 1) receive_tokens(1, Tokens);
  };
  Floats<4> head_norm;
  if (Kind == Input::kGatedHeads) {
    head_norm = load_floats<4>(in_global(worker.entry().norm) + worker.lane * 4);
    receive(gates, plan.products[kDeltaIn].target + plan.shape.delta.channels());
  }
  receive(values, product.source);

#pragma unroll
  for (int token = 0; token < Tokens; ++token) {
    InputScale& scale = scales[token];
#pragma unroll
    for (int i = 0; i < Pieces; ++i) {
      if (column + i * kPieceColumns >= chunk.columns) values[token][i] = {};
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
      if (Pieces == 1 || (Pieces == 2 && Tokens == 1) || first_column + i * kPieceColumns < chunk.columns) {
        store_elements(&shared_at<T>(worker.input_address(token) + (column + i * kPieceColumns) * 2), slice);
      }
    }
  }
}

/// Returns the scale of this thread's own token, with the sum of squares taken over the warp.
template <typename T, Input Kind, int Tokens>
__device__ __forceinline__ InputScale receive_input(Worker<Tokens>& worker, const Product& product,
                                                    Chunk chunk) {
  // With several tokens the gates take half of the registers, so fewer pieces are loaded at a time.
  constexpr int kMostPieces = Kind == Input::kGatedHeads && Tokens > 1 ? 2 : 4;
  InputScale scales[Tokens];
  if (chunk.columns <= kPieceColumns) {
    receive_slices<T, Kind, 1>(worker, product, chunk, 0, scales);
  } else if (kMostPieces > 2 && chunk.columns <= 2 * kPieceColumns) {
    receive_slices<T, Kind, 2>(worker, product, chunk, 0, scales);
  } else {
#pragma unroll 1
    for (int column = 0; column < chunk.columns; column += kMostPieces * kPieceColumns) {
      receive_slices<T, Kind, kMostPieces>(worker, product, chunk, column, scales);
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

}  // namespace nk::megakernel
