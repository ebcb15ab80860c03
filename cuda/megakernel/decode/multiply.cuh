// The GEMV of 16-bit weights, and the split-K reduction that quantised weights share.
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
      : lane_(worker.lane), first_column_(worker.warp * kSliceColumns), columns_(columns - piece) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int column = piece + first_column_ + half * kSliceColumns / 2;
      load_matrices(input_[half],
                    worker.input_address(lane_ / 2u % Tokens) + column * 2 + lane_ / 8 * 32 + lane_ % 2 * 16);
      // After an expert's columns come those of the next, and not zeros.
      if (kQuantized && Tokens == 1 && first_column_ >= columns_) {
        for (uint32_t& word : input_[half]) word = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) offsets_[i] = lane_ % 8 * kRunStride + offset_of(i * 32 + lane_ / 8 * 8);
  }

  /// Loads this warp's weights from a piece in the ring.
  __device__ __forceinline__ void load(SliceWeights& weights, uint32_t slot) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) load_matrices(weights[i], slot + offsets_[i]);
  }

  /// Loads this warp's weights from global memory. Each lane gives the piece's start in the group's row `lane
  /// / 4`.
  __device__ __forceinline__ void load(SliceWeights& weights, const char* row) const {
#pragma unroll
    for (int i = 0; i < 16; ++i)
      weights[i / 4][i % 4] = __ldcg(reinterpret_cast<const uint32_t*>(row + offset_of(i * 8)) + lane_ % 4);
  }

  __device__ __forceinline__ void multiply(float (&sums)[4], const SliceWeights& weights) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t* halves = input_[i / 2] + i % 2 * 2;
      mma_16x8x16<T>(sums, weights[i], halves[0], halves[1]);
    }
  }

 private:
  /// The byte offset in a row of the slice's `column`. Past the last column the input is zero, so any real
  /// (finite) weights will do.
  __device__ __forceinline__ int offset_of(int column) const {
    return first_column_ + column < columns_ ? (first_column_ + column) * 2 : 0;
  }

  const int lane_, first_column_, columns_;
  uint32_t input_[2][4], offsets_[4];
};

/// Some row groups of a batch, times one chunk of the input.
struct Task {
  /// The number of groups, and the place of the first within its batch.
  int groups, start;
  Chunk chunk;
  /// The input's `InputScale::divisor`.
  float divisor;
  /// Quantised weights take the chunk in spans of this many columns. In a task of several experts, each is a
  /// span.
  int span_columns = kPieceColumns;
};

/// Stores this warp's split-K partial sum for row `lane / 4` of a task's group and for this thread's token,
/// or after the first chunk adds to it.
template <typename T, int Tokens>
__device__ __forceinline__ void add_sum(Worker<Tokens>& worker, const Task& task, int group, float sum) {
  float& part = worker.sums().part((task.start + group) * kGroupRows + worker.lane / 4, worker.own_token(),
                                   worker.warp);
  if (!kIsBFloat16<T>) sum *= task.divisor;
  if (task.chunk.first > 0) sum += part;
  part = sum;
}

/// As `add_sum`, where lane `4 * row + token` has the sum.
template <typename T, int Tokens>
__device__ __forceinline__ void store_sum(Worker<Tokens>& worker, const Task& task, int group, float sum) {
  if (worker.lane % 4 < Tokens) add_sum<T>(worker, task, group, sum);
}

/// Runs a task whose weights are the ring's next pieces. `Compact` weights are int8, and their groups
/// have twice as many rows.
template <typename T, bool Compact, int Tokens>
__device__ __forceinline__ void multiply_plain(Worker<Tokens>& worker, const Task& task) {
  const int groups = task.groups, columns = task.chunk.columns;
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
  // Each branch is taken once for all groups. One for each group would cost every GEMV 350 cycles.
  const auto store_all = [&](const Task& known) {
#pragma unroll
    for (int group = 0; group < kBatchGroups; ++group) {
      if (!kQuantized || Compact || group < groups)
        store_sum<T>(worker, known, group, sums[group][0] + sums[group][3]);
    }
  };
  if (worker.lane % 4 >= Tokens) return;
  task.chunk.first > 0 ? store_all(task) : store_all({groups, task.start, {0, columns}, task.divisor});
}

/// The split-K reduction: adds up the warps' partial sums of a row, for this thread's token.
template <int Tokens>
__device__ __forceinline__ float total(Worker<Tokens>& worker, int row) {
  const Floats<kWorkerWarps> parts = worker.sums().all(row, worker.own_token());
  return ((parts[0] + parts[1]) + (parts[2] + parts[3])) + ((parts[4] + parts[5]) + (parts[6] + parts[7]));
}

template <int Tokens>
__device__ __forceinline__ void store_squares(Worker<Tokens>& worker, int row, float squares) {
  worker.sums().part(row, worker.own_token(), worker.warp) = squares;
}

/// The 1 / RMS factor of the input's norm, by which every row's sum is multiplied.
template <int Tokens>
__device__ __forceinline__ float norm_factor(Worker<Tokens>& worker) {
  return inverse_rms(total(worker, kSquaresRow), worker.plan.shape.norm);
}

/// The producer's side of `multiply_plain`. `address_of(i)` is the start of row i of the groups.
template <typename AddressOf>
__device__ __forceinline__ void stream_plain(RingWriter& ring, const DecodePlan& plan, int groups,
                                             Chunk chunk, int bytes_in_flight, AddressOf address_of) {
#pragma unroll 1
  for (int column = 0; column < chunk.columns; column += kPieceColumns) {
    const int bytes = min(kPieceColumns, chunk.columns - column) * 2;
    const int in_flight = pieces_in_flight(plan, bytes * kGroupRows, bytes_in_flight);
#pragma unroll 1
    for (int group = 0; group < groups; ++group)
      ring.push(address_of(group * kGroupRows + lane_index() % kGroupRows) + (chunk.first + column) * 2,
                bytes, in_flight);
  }
}

}  // namespace nk::megakernel
