// The GEMV that every stage of the decode kernel uses.
//
// The rows are divided among the blocks, and the columns among a block's warps (split-K). The RMS norm's 1 /
// RMS factor is applied to the finished sums, not to the input.
//
// One MMA takes 8 rows by 32 columns of weights as its 16 x 16 left operand. Columns 2t and 2t + 1 of the
// right operand hold the two halves of token t's input, so four tokens cost no more than one.
#pragma once

#include "input.cuh"

namespace nk::megakernel {

__host__ __device__ constexpr int batch_groups(bool compact) {
  return kBatchRows / (compact ? kCompactRows : kGroupRows);
}

/// A warp's slice of one piece of weights, as the left operands of four MMAs.
using SliceWeights = uint32_t[4][4];

/// A warp's slice of one piece of the input.
template <typename T>
class Slice {
 public:
  template <int Tokens>
  __device__ __forceinline__ Slice(const Worker<Tokens>& worker, int piece, int columns)
      : lane_(worker.lane) {
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const int column = worker.warp * kSliceColumns + tile * kPanelColumns;
      load_matrices(input_[tile], worker.input_address(lane_ / 2u % Tokens) + (piece + column) * 2 +
                                      lane_ / 8 * 32 + lane_ % 2 * 16);
      // Past the last column the input is zero, so any tile of real (finite) weights will do.
      tiles_[tile] = piece + column < columns ? column / kPanelColumns * kTileBytes : 0;
    }
  }

  /// Loads this warp's weights from a piece in shared memory.
  __device__ __forceinline__ void load(SliceWeights& weights, uint32_t piece) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      load_matrices(weights[i],
                    piece + (tiles_[i / 2] + swizzled_offset<kGroupRows>(lane_ % 8, lane_ / 8) ^ i % 2 * 64));
    }
  }

  /// Loads this warp's weights from a piece in global memory.
  __device__ __forceinline__ void load(SliceWeights& weights, const char* piece) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const char* chunk = piece + tiles_[i / 8] + swizzled_offset<kGroupRows>(lane_ / 4, i % 8);
      weights[i / 4][i % 4] = __ldcg(reinterpret_cast<const uint32_t*>(chunk) + lane_ % 4);
    }
  }

  __device__ __forceinline__ void multiply(float (&sums)[4], const SliceWeights& weights) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t* halves = input_[i / 2] + i % 2 * 2;
      mma_16x8x16<T>(sums, weights[i], halves[0], halves[1]);
    }
  }

 private:
  const int lane_;
  uint32_t input_[2][4], tiles_[2];
};

/// Stores this warp's split-K partial sums in shared memory.
template <typename T, int Groups, int Tokens>
__device__ __forceinline__ void store_sums(Worker<Tokens>& worker, const float (&sums)[Groups][4],
                                           InputScale scale) {
  if (worker.lane % 4 >= Tokens) return;
  PartialSums<Tokens>& partial = worker.shared().sums[worker.side];
#pragma unroll
  for (int group = 0; group < Groups; ++group) {
    const float sum = sums[group][0] + sums[group][3];
    partial.part(group * kGroupRows + worker.lane / 4, worker.own_token(), worker.warp) =
        kIsBFloat16<T> ? sum : sum * scale.divisor;
  }
}

/// Multiplies the ring's next `groups` row groups by the input. `Compact` weights are int8, and their groups
/// have twice as many rows.
template <typename T, bool Compact, int Tokens>
__device__ __forceinline__ void multiply_batch(Worker<Tokens>& worker, int groups, int columns,
                                               InputScale scale) {
  constexpr int kGroups = batch_groups(Compact);
  float sums[kBatchGroups][4] = {};
#pragma unroll 1
  for (int piece = 0; piece < columns; piece += kPieceColumns) {
    const Slice<T> slice(worker, piece, columns);
    // A group is multiplied while the next one's weights are on their way to the registers.
    SliceWeights weights[2];
    uint32_t slots[2];
    const auto load = [&](int group) {
      slice.load(weights[group % 2], slots[group % 2] = worker.ring.acquire());
    };
    load(0);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const bool last = group + 1 == kGroups || group + 1 == groups;
      if (!last) load(group + 1);
      const auto& used = weights[group % 2];
      if constexpr (Compact) {
#pragma unroll
        for (int byte = 0; byte < 2; ++byte) {
          SliceWeights widened;
#pragma unroll
          for (int i = 0; i < 16; ++i)
            widened[i / 4][i % 4] = widen_low_bytes<T>(used[i / 4][i % 4] >> 8 * byte);
          slice.multiply(sums[2 * group + byte], widened);
        }
      } else {
        slice.multiply(sums[group], used);
      }
      // ptxas would move the slot's release above the MMAs, while the loads may still be in flight. Adding a
      // zero that it cannot optimize away makes the release depend on the loaded weights.
      const uint32_t zero = (used[0][3] | used[1][3] | used[2][3] | used[3][3]) & worker.plan.slots >> 31;
      Ring::release(slots[group % 2] + zero);
      if (last) break;
    }
  }
  store_sums<T>(worker, sums, scale);
}

/// The split-K reduction: adds up the warps' partial sums of a row, for this thread's token.
template <int Tokens>
__device__ __forceinline__ float total(Worker<Tokens>& worker, int row) {
  const Floats<kWorkerWarps> parts = worker.shared().sums[worker.side].all(row, worker.own_token());
  return ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
}

template <int Tokens>
__device__ __forceinline__ void store_squares(Worker<Tokens>& worker, int row, float squares) {
  worker.shared().sums[worker.side].part(row, worker.own_token(), worker.warp) = squares;
}

/// The 1 / RMS factor of the input's norm, by which every row's sum is multiplied.
template <int Tokens>
__device__ __forceinline__ float norm_factor(Worker<Tokens>& worker) {
  return inverse_rms(total(worker, kSquaresRow), worker.plan.shape.norm);
}

/// The producer's side of a GEMV: pushes this block's weights in the order that `multiply_batch` reads them.
__device__ __forceinline__ void stream_product(RingWriter& ring, const DecodePlan& plan, Stage stage,
                                               const char* weights, int bytes_in_flight) {
  constexpr int kColumnBytes = kGroupRows * 2;
  const Product product = plan.products[stage];
  const int groups = batch_groups(stage == kScreen);
  const Share share = stage >= kHead ? head_share(plan, stage) : layer_share(plan, stage);
  for (int batch = 0; batch < share.count; batch += groups) {
    for (int column = 0; column < product.columns; column += kPieceColumns) {
      const char* source = weights + (int64_t{share.group(batch)} * product.columns + column) * kColumnBytes;
      const int bytes = min(kPieceColumns, product.columns - column) * kColumnBytes;
      const int in_flight = copies_in_flight(plan, bytes, bytes_in_flight);
#pragma unroll 1
      for (int left = min(groups, share.count - batch); left > 0; --left) {
        ring.push(source, bytes, in_flight, true);
        source += share.stride * product.columns * kColumnBytes;
      }
    }
  }
}

}  // namespace nk::megakernel
