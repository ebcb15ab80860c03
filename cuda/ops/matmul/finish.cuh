// The epilogue for sums that lie in memory. It takes any sizes, strides and alignments.
#pragma once

#include "activation.h"
#include "kernels.h"
#include "launch/kernel.cuh"
#include "primitives/dynamic_shared.cuh"

namespace nk::matmul {

/// A thread finishes four neighbouring columns of a tile, in some of its rows.
template <typename T>
class Finisher {
 public:
  /// `thread` is one of `threads`, which is a multiple of `columns / 4`. This starts loading the biases, so a
  /// kernel can hide their latency by making its finisher early.
  __device__ __forceinline__ Finisher(const Output& output, const Tile& tile, int columns, int thread,
                                      int threads)
      : o_(output), tile_(tile) {
    const int shift = __ffs(columns / 4) - 1;
    own_column_ = (thread & (columns / 4 - 1)) * 4;
    own_row_ = thread >> shift;
    row_step_ = threads >> shift;
    count_ = min(4, o_.columns - tile.column - own_column_);
    bias_ = load(o_.bias, 0, true);
    gate_bias_ = load(o_.gate_bias, 0, true);
  }

  /// Finishes the tile's rows `first`, `first + step` and so on, below `end`. A row's sums are those at
  /// `sums_of(split) + row * pitch`, added in the order of the splits, so the result does not depend on
  /// timing.
  template <typename SumsOf>
  __device__ __forceinline__ void finish(int first, int step, int end, int pitch, int splits,
                                         SumsOf sums_of) const {
    if (count_ <= 0) return;
    end = min(end, o_.rows - tile_.row);
    first += own_row_ * step;
    step *= row_step_;
#pragma unroll 1
    for (int row = first; row < end; row += kRows * step) {
      Four residual[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) residual[i] = load(o_.residual, row + i * step, row + i * step < end);

      const auto add_up = [&](float (&values)[kRows* 4], int offset, const Four& bias) {
#pragma unroll
        for (int i = 0; i < kRows * 4; ++i) values[i] = 0;
#pragma unroll 2
        for (int split = 0; split < splits; ++split) {
          const float* sums = sums_of(split) + row * pitch + own_column_ + offset;
          Floats<4> parts[kRows] = {};
#pragma unroll
          for (int i = 0; i < kRows; ++i) {
            if (row + i * step < end) parts[i] = *reinterpret_cast<const Floats<4>*>(sums + i * step * pitch);
          }
#pragma unroll
          for (int i = 0; i < kRows * 4; ++i) values[i] += parts[i / 4][i % 4];
        }
#pragma unroll
        for (int i = 0; i < kRows * 4; ++i) values[i] += float(bias[i % 4]);
      };
      float values[kRows * 4];
      add_up(values, 0, o_.gated ? Four(gate_bias_) : Four(bias_));
      activate<kRows * 4>(o_.activation, values);
      if (o_.gated) {
        float factors[kRows * 4];
        add_up(factors, kPieceRows, bias_);
#pragma unroll
        for (int i = 0; i < kRows * 4; ++i) values[i] *= factors[i];
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        Four result;
#pragma unroll
        for (int j = 0; j < 4; ++j) result[j] = T(values[4 * i + j] + float(residual[i][j]));
        if (row + i * step < end) store(row + i * step, result);
      }
    }
  }

 private:
  using Four = Run<T, 4>;
  /// Rows whose loads are in flight together.
  static constexpr int kRows = 4;

  __device__ __forceinline__ T* address(const Matrices& matrices, int row) const {
    return matrices.at<T>(tile_.batch, tile_.row + row, tile_.column + own_column_);
  }

  __device__ __forceinline__ Four load(const Matrices& from, int row, bool wanted) const {
    Four values{};
    if (!from.data || !wanted || count_ <= 0) return values;
    const T* source = address(from, row);
    if (o_.aligned) return *reinterpret_cast<const Four*>(source);
#pragma unroll
    for (int i = 0; i < 4; ++i, source += from.column) {
      if (i < count_) values[i] = *source;
    }
    return values;
  }

  __device__ __forceinline__ void store(int row, const Four& values) const {
    T* target = address(o_.out, row);
    if (o_.aligned) {
      *reinterpret_cast<Four*>(target) = values;
      return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i, target += o_.out.column) {
      if (i < count_) *target = values[i];
    }
  }

  const Output& o_;
  Tile tile_;
  int own_column_, own_row_, row_step_;
  /// How many of the four columns exist.
  int count_;
  Four bias_, gate_bias_;
};

inline constexpr int kPortablePitch = sums_pitch(kPortableColumns);

/// Ends a portable kernel, whose blocks are numbered by tile and then by split. `write(part, sums)` stores
/// the block's sums for rows `part * kFinishRows` onwards, in rows of `kPortablePitch`. They are finished
/// here, or with split-K left to `merge_matmul`. This overwrites the block's shared memory.
template <typename T, int Rows, int Threads, typename Write>
__device__ __forceinline__ void deliver_sums(const PortableParams& p, Tile tile, Write write) {
  constexpr int kPartRows = Rows < kFinishRows ? Rows : kFinishRows;
  float* const shared = reinterpret_cast<float*>(dynamic_shared);
  const Finisher<T> finisher(p.output, tile, p.tiles.columns, threadIdx.x, Threads);
#pragma unroll 1
  for (int part = 0; part < Rows / kPartRows; ++part) {
    const int first = part * kPartRows;
    __syncthreads();
    write(part,
          p.splits > 1 ? p.partial_sums + (int64_t{blockIdx.x} * Rows + first) * kPortablePitch : shared);
    if (p.splits > 1) continue;
    __syncthreads();
    finisher.finish(first, 1, first + kPartRows, kPortablePitch, 1,
                    [&](int) { return shared - first * kPortablePitch; });
  }
}

/// Calls `body.operator()<First, Second>()`.
template <typename Body>
__device__ __forceinline__ void with_constants(bool first, bool second, Body body) {
  if (first) {
    second ? body.template operator()<true, true>() : body.template operator()<true, false>();
  } else {
    second ? body.template operator()<false, true>() : body.template operator()<false, false>();
  }
}

}  // namespace nk::matmul
