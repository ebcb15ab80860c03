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
  /// result, which is a multiple of four, and the block has `threads`, at least `columns / 4`. This waits
  /// for earlier kernels, and starts loading the biases.
  __device__ __forceinline__ Finisher(const Output& output, const Tile& tile, int columns, int threads,
                                      int first = 0, int step = 1)
      : o_(output), columns_(columns), rows_(output.rows - tile.row) {
    const unsigned across = columns / 4, down = threads / across, place = threadIdx.x / across;
    column_ = (threadIdx.x - place * across) * 4;
    row_ = first + place * step;
    step_ = down * step;
    count_ = o_.columns - tile.column - column_;
    if (count_ <= 0 || place >= down) rows_ = 0;
    const auto corner = [&]<typename Stored>(const Matrices& matrices, Stored) {
      return matrices.at<Stored>(tile.batch, tile.row + row_, tile.column + column_);
    };
    out_ = is_widened() ? static_cast<void*>(corner(o_.out, float{})) : corner(o_.out, T{});
    residual_ = is_widened() ? static_cast<void*>(corner(o_.residual, float{})) : corner(o_.residual, T{});
    const T *bias = corner(o_.bias, T{}), *gate_bias = corner(o_.gate_bias, T{});
    wait_for_earlier_kernels();
    if (o_.bias.data && count_ > 0) bias_ = load<false>(bias, o_.bias.column);
    if (o_.gate_bias.data && count_ > 0) gate_bias_ = load<false>(gate_bias, o_.gate_bias.column);
  }

  /// Finishes this thread's rows before `end`. A row's sums are those at `sums_of(split) + row * pitch`,
  /// added in the order of the splits, so the result does not depend on timing.
  template <typename SumsOf>
  __device__ __forceinline__ void finish(int end, int pitch, int splits, SumsOf sums_of) {
    end = min(end, rows_);
    is_widened() ? finish_as<float>(end, pitch, splits, sums_of) : finish_as<T>(end, pitch, splits, sums_of);
  }

 private:
  /// Four elements as they lie in memory.
  template <typename Stored>
  using Four = Run<uint32_t, sizeof(Stored)>;

  __device__ __forceinline__ bool is_widened() const { return sizeof(T) < sizeof(float) && o_.widened; }

  template <typename Out, typename SumsOf>
  __device__ __forceinline__ void finish_as(int end, int pitch, int splits, SumsOf sums_of) {
    // Several loads of sums must be in flight together: those of four rows, or else those of all splits.
    if (o_.aligned && splits <= 4) {
#pragma unroll 1
      while (row_ + step_ < end) finish_rows<Out, 4, 1, true>(end, pitch, splits, sums_of);
    }
#pragma unroll 1
    while (row_ < end) finish_rows<Out, 1, 8, false>(end, pitch, splits, sums_of);
  }

  template <typename Out, int Rows, int SplitsAtOnce, bool Aligned, typename SumsOf>
  __device__ __forceinline__ void finish_rows(int end, int pitch, int splits, SumsOf sums_of) {
    const auto exists = [&](int i) { return i == 0 || row_ + i * step_ < end; };
    Four<Out> residual[Rows] = {};
    if (o_.residual.data) {
      const Out* source = static_cast<const Out*>(residual_);
#pragma unroll
      for (int i = 0; i < Rows; ++i, source += step_ * o_.residual.row) {
        if (exists(i)) residual[i] = load<Aligned>(source, o_.residual.column);
      }
      residual_ = source;
    }
    const auto add_up = [&](float (&values)[Rows* 4], int column, const Four<T>& bias) {
#pragma unroll
      for (int i = 0; i < Rows * 4; ++i) values[i] = element<T>(bias, i % 4);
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
    add_up(values, column_, o_.gated ? Four<T>(gate_bias_) : Four<T>(bias_));
    if (o_.activation != Activation::kNone) activate<Rows * 4>(o_.activation, values);
    if (o_.gated) {
      float factors[Rows * 4];
      add_up(factors, columns_ + column_, bias_);
#pragma unroll
      for (int i = 0; i < Rows * 4; ++i) values[i] *= factors[i];
    }
    if (o_.residual.data) {
#pragma unroll
      for (int i = 0; i < Rows * 4; ++i) values[i] += element<Out>(residual[i / 4], i % 4);
    }
    Out* target = static_cast<Out*>(out_);
#pragma unroll
    for (int i = 0; i < Rows; ++i, target += step_ * o_.out.row) {
      if (exists(i)) store<Aligned>(target, values + 4 * i);
    }
    out_ = target;
    row_ += Rows * step_;
  }

  template <typename Stored>
  __device__ __forceinline__ static float element(const Four<Stored>& four, int index) {
    if constexpr (sizeof(Stored) == 4) {
      return __uint_as_float(four[index]);
    } else {
      const float2 pair = unpack_pair<Stored>(four[index / 2]);
      return index % 2 ? pair.y : pair.x;
    }
  }

  template <bool Aligned, typename Stored>
  __device__ __forceinline__ Four<Stored> load(const Stored* source, int64_t stride) const {
    if (Aligned || o_.aligned) return *reinterpret_cast<const Four<Stored>*>(source);
    Run<Stored, 4> elements{};
#pragma unroll
    for (int i = 0; i < 4; ++i, source += stride) {
      if (i < count_) elements[i] = *source;
    }
    Four<Stored> four;
    memcpy(&four, &elements, sizeof four);
    return four;
  }

  template <bool Aligned, typename Stored>
  __device__ __forceinline__ void store(Stored* target, const float* values) const {
    Four<Stored> four;
    if constexpr (sizeof(Stored) == 4) {
      memcpy(&four, values, sizeof four);
    } else {
      four = {pack_pair<Stored>(values[0], values[1]), pack_pair<Stored>(values[2], values[3])};
    }
    if (Aligned || o_.aligned) {
      *reinterpret_cast<Four<Stored>*>(target) = four;
      return;
    }
    Run<Stored, 4> elements;
    memcpy(&elements, &four, sizeof four);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count_) target[i * o_.out.column] = elements[i];
    }
  }

  const Output& o_;
  const int columns_;
  /// How many of the result's rows lie at or below the tile's first, and its columns at or after this
  /// thread's first.
  int rows_, count_;
  /// This thread's place in the tile, and the distance between its rows.
  int row_, column_, step_;
  void* out_;
  const void* residual_;
  Four<T> bias_{}, gate_bias_{};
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
