// The epilogue for sums that lie in memory. It takes any sizes, strides and alignments.
#pragma once

#include "activation.h"
#include "kernels.h"
#include "launch/kernel.cuh"
#include "primitives/dynamic_shared.cuh"

namespace nk::matmul {

/// A thread finishes four neighbouring columns of a tile, in some of its rows. In a small product this is
/// much of the kernel's time. So the constructor does all that it can, and a kernel calls it before it
/// multiplies.
template <typename T>
class Finisher {
 public:
  /// The block takes the tile's rows `first`, `first + step` and so on. The tile covers `columns` of the
  /// result, which is a power of two, and the block has `threads`, a multiple of `columns / 4`. This waits
  /// for earlier kernels, and starts loading the biases.
  __device__ __forceinline__ Finisher(const Output& output, const Tile& tile, int columns, int threads,
                                      int first = 0, int step = 1)
      : o_(output), columns_(columns), rows_(output.rows - tile.row) {
    const int shift = __ffs(columns / 4) - 1;
    column_ = (threadIdx.x & (columns / 4 - 1)) * 4;
    row_ = first + (threadIdx.x >> shift) * step;
    step_ = (threads >> shift) * step;
    count_ = o_.columns - tile.column - column_;
    if (count_ <= 0) rows_ = 0;
    const auto corner = [&](const Matrices& matrices) {
      return matrices.at<T>(tile.batch, tile.row + row_, tile.column + column_);
    };
    out_ = corner(o_.out);
    residual_ = corner(o_.residual);
    const T *bias = corner(o_.bias), *gate_bias = corner(o_.gate_bias);
    wait_for_earlier_kernels();
    if (o_.bias.data && count_ > 0) bias_ = load<false>(bias, o_.bias.column);
    if (o_.gate_bias.data && count_ > 0) gate_bias_ = load<false>(gate_bias, o_.gate_bias.column);
  }

  /// Finishes this thread's rows before `end`. A row's sums are those at `sums_of(split) + row * pitch`,
  /// added in the order of the splits, so the result does not depend on timing.
  template <typename SumsOf>
  __device__ __forceinline__ void finish(int end, int pitch, int splits, SumsOf sums_of) {
    end = min(end, rows_);
    // Several loads of sums must be in flight together: those of four rows, or else those of all splits.
    if (o_.aligned && splits <= 4) {
#pragma unroll 1
      while (row_ + step_ < end) finish_rows<4, 1, true>(end, pitch, splits, sums_of);
    }
#pragma unroll 1
    while (row_ < end) finish_rows<1, 8, false>(end, pitch, splits, sums_of);
  }

 private:
  /// Four elements as they lie in memory.
  using Four = Run<uint32_t, sizeof(T)>;

  template <int Rows, int SplitsAtOnce, bool Aligned, typename SumsOf>
  __device__ __forceinline__ void finish_rows(int end, int pitch, int splits, SumsOf sums_of) {
    const auto exists = [&](int i) { return i == 0 || row_ + i * step_ < end; };
    Four residual[Rows] = {};
    if (o_.residual.data) {
#pragma unroll
      for (int i = 0; i < Rows; ++i, residual_ += step_ * o_.residual.row) {
        if (exists(i)) residual[i] = load<Aligned>(residual_, o_.residual.column);
      }
    }
    const auto add_up = [&](float (&values)[Rows* 4], int column, const Four& bias) {
#pragma unroll
      for (int i = 0; i < Rows * 4; ++i) values[i] = element(bias, i % 4);
#pragma unroll 1
      for (int first = 0; first < splits; first += SplitsAtOnce) {
        Floats<4> parts[SplitsAtOnce][Rows];
#pragma unroll
        for (int j = 0; j < SplitsAtOnce; ++j) {
          if (j > 0 && first + j >= splits) break;
          const float* sums = sums_of(first + j) + row_ * pitch + column;
#pragma unroll
          for (int i = 0; i < Rows; ++i)
            parts[j][i] = *reinterpret_cast<const Floats<4>*>(sums + (exists(i) ? i * step_ * pitch : 0));
        }
#pragma unroll
        for (int j = 0; j < SplitsAtOnce; ++j) {
          if (j > 0 && first + j >= splits) break;
#pragma unroll
          for (int i = 0; i < Rows * 4; ++i) values[i] += parts[j][i / 4][i % 4];
        }
      }
    };
    float values[Rows * 4];
    add_up(values, column_, o_.gated ? Four(gate_bias_) : Four(bias_));
    if (o_.activation != Activation::kNone) activate<Rows * 4>(o_.activation, values);
    if (o_.gated) {
      float factors[Rows * 4];
      add_up(factors, columns_ + column_, bias_);
#pragma unroll
      for (int i = 0; i < Rows * 4; ++i) values[i] *= factors[i];
    }
    if (o_.residual.data) {
#pragma unroll
      for (int i = 0; i < Rows * 4; ++i) values[i] += element(residual[i / 4], i % 4);
    }
#pragma unroll
    for (int i = 0; i < Rows; ++i, out_ += step_ * o_.out.row) {
      if (exists(i)) store<Aligned>(values + 4 * i);
    }
    row_ += Rows * step_;
  }

  __device__ __forceinline__ static float element(const Four& four, int index) {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(four[index]);
    } else {
      const float2 pair = unpack_pair<T>(four[index / 2]);
      return index % 2 ? pair.y : pair.x;
    }
  }

  template <bool Aligned>
  __device__ __forceinline__ Four load(const T* source, int64_t stride) const {
    if (Aligned || o_.aligned) return *reinterpret_cast<const Four*>(source);
    Run<T, 4> elements{};
#pragma unroll
    for (int i = 0; i < 4; ++i, source += stride) {
      if (i < count_) elements[i] = *source;
    }
    Four four;
    memcpy(&four, &elements, sizeof four);
    return four;
  }

  template <bool Aligned>
  __device__ __forceinline__ void store(const float* values) const {
    Four four;
    if constexpr (sizeof(T) == 4) {
      memcpy(&four, values, sizeof four);
    } else {
      four = {pack_pair<T>(values[0], values[1]), pack_pair<T>(values[2], values[3])};
    }
    if (Aligned || o_.aligned) {
      *reinterpret_cast<Four*>(out_) = four;
      return;
    }
    Run<T, 4> elements;
    memcpy(&elements, &four, sizeof four);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count_) out_[i * o_.out.column] = elements[i];
    }
  }

  const Output& o_;
  const int columns_;
  /// How many of the result's rows lie at or below the tile's first, and its columns at or after this
  /// thread's first.
  int rows_, count_;
  /// This thread's place in the tile, and the distance between its rows.
  int row_, column_, step_;
  T* out_;
  const T* residual_;
  Four bias_{}, gate_bias_{};
};

inline constexpr int kPortablePitch = sums_pitch(kPortableColumns);

/// Ends a portable kernel, whose blocks are numbered by tile and then by split. `write(part, sums)` stores
/// the block's sums for rows `part * kFinishRows` onwards, in rows of `kPortablePitch`. They are finished
/// here, or with split-K left to `merge_matmul`. This overwrites the block's shared memory.
template <typename T, int Rows, int Threads, typename Write>
__device__ __forceinline__ void deliver_sums(const PortableParams& p, Tile tile, Write write) {
  constexpr int kPartRows = Rows < kFinishRows ? Rows : kFinishRows;
  float* const shared = reinterpret_cast<float*>(dynamic_shared);

#pragma unroll 1
  for (int part = 0; part < Rows / kPartRows; ++part) {
    const int first = part * kPartRows;
    __syncthreads();
    write(part,
          p.splits > 1 ? p.partial_sums + (int64_t{blockIdx.x} * Rows + first) * kPortablePitch : shared);
    if (p.splits > 1) continue;
    __syncthreads();
    Finisher<T>(p.output, tile, p.tiles.columns, Threads, first)
        .finish(first + kPartRows, kPortablePitch, 1, [&](int) { return shared - first * kPortablePitch; });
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
