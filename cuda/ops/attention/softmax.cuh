// Masking and the online softmax of 16 rows, on scores in the accumulator layout of primitives/mma.cuh. A
// lane holds two rows, "halves" 0 and 1, and element i of an accumulator belongs to half (i / 2) % 2.
#pragma once

#include <climits>
#include <cmath>

#include "tile.cuh"

namespace nk::attention {

__device__ __forceinline__ constexpr int half_of(int element) { return element / 2 % 2; }

/// The row of the sequence that this lane holds, for the 16 rows that start `offset` rows into the tile.
__device__ __forceinline__ int lane_row(const Tile& tile, int offset, int half) {
  return tile.first_row + offset + lane_index() / 4 + 8 * half;
}

/// The softmax statistics of a lane's two rows. Each weight is exp2(exponent - reference), and `sum` is this
/// lane's share of their total. The reference is minus infinity until the row has seen a key.
struct RowTotals {
  float reference[2] = {-INFINITY, -INFINITY};
  float sum[2] = {0, 0};
};

/// Online softmax with lazy rescaling. It keeps a reference exponent for each row instead of the exact
/// running maximum, and raises it only when a score exceeds it by `kHeadroom`. Most steps then need no
/// shuffle and no rescaling of the output.
///
/// Each step calls `prepare`, `exponentiate` and `pack`, in that order.
class Softmax {
 public:
  RowTotals totals;

  Softmax() = default;
  __device__ __forceinline__ Softmax(const Params& p, const Tile& tile, int row_offset) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = clamp(lane_row(tile, row_offset, half), 0, tile.row_count - 1);
      own_key_[half] = p.packed_heads.quotient(row) + tile.diagonal;
    }
  }

  /// Soft-caps and masks a step's raw scores, and updates the references. If it returns true, call `rescale`
  /// on the output of the earlier steps.
  template <int Count>
  __device__ __forceinline__ bool prepare(const Params& p, const Step& step, float (&scores)[Count]) {
    multiplier_ = p.exponent_scale;
    offset_[0] = totals.reference[0];
    offset_[1] = totals.reference[1];
    int2 top = highest_bits(scores);
    // A taken branch costs as much as 50 instructions here, so all the rare cases share a single branch.
    const bool is_special = step.needs_mask || p.soft_cap > 0;
    if (!__any_sync(kAllLanes, is_special || outgrows(top))) return false;

    if (is_special) {
      if (p.soft_cap > 0) {
#pragma unroll
        for (float& score : scores) score = fast_tanh(score * p.cap_input_scale);
      }
      if (step.needs_mask) mask(p, step, scores);
      top = highest_bits(scores);
      if (!__any_sync(kAllLanes, outgrows(top))) return false;
    }
    return move_references(p, top, scores);
  }

  template <int Count>
  __device__ __forceinline__ void exponentiate(float (&scores)[Count]) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) scores[i] = fast_exp2(fmaf(scores[i], multiplier_, -offset_[half_of(i)]));
  }

  /// Adds up the weights and rounds them to T, as the left operand of the product with V.
  template <typename T, int Count>
  __device__ __forceinline__ void pack(uint32_t (&packed)[Count / 2], const float (&weights)[Count]) {
    float sums[4] = {totals.sum[0] + weights[0], weights[1], totals.sum[1] + weights[2], weights[3]};
#pragma unroll
    for (int i = 4; i < Count; ++i) sums[i % 4] += weights[i];
    totals.sum[0] = sums[0] + sums[1];
    totals.sum[1] = sums[2] + sums[3];
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) packed[i] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
  }

  template <int Count>
  __device__ __forceinline__ void rescale(float (&output)[Count]) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) output[i] *= correction_[half_of(i)];
  }

 private:
  /// Weights reach 2^8 at most, which float16 holds.
  static constexpr float kHeadroom = 8;
  /// Above this exponent, a reference's rounding error is no longer small compared with the headroom.
  static constexpr float kHugeExponent = 1 << 20;
  static constexpr int kAlwaysLook = INT_MIN;

  __device__ __forceinline__ bool outgrows(int2 top) const {
    return top.x >= limit_[0] || top.y >= limit_[1];
  }

  /// Returns the bits of each half's highest score. Non-negative floats sort as integers do, and Hopper has a
  /// three-way integer maximum. A negative result may not be the highest, which `move_references` allows for.
  template <int Count>
  static __device__ __forceinline__ int2 highest_bits(const float (&scores)[Count]) {
    int top[2] = {INT_MIN, INT_MIN};
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      top[i / 2 % 2] = max_of_bits(top[i / 2 % 2], scores[i], scores[i + 1]);
    }
    return {top[0], top[1]};
  }

  /// A bit for each of this lane's columns that lies before `key`, counted from the lane's first column.
  static __device__ __forceinline__ uint32_t columns_before(int key) {
    return __funnelshift_lc(~0u, 0, max((key >> 3) * 2 + min(key & 7, 2), 0));
  }

  template <int Count>
  __device__ __forceinline__ void mask(const Params& p, const Step& step, float (&scores)[Count]) const {
    static_assert(Count <= 64);
    const int lane_key = step.start + lane_index() % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t visible = columns_before(own_key_[half] + p.window_right + 1 - lane_key) &
                               ~columns_before(max(own_key_[half] - p.window_left, step.begin) - lane_key);
#pragma unroll
      for (int column = 0; column < Count / 2; ++column) {
        if (!(visible & 1u << column)) scores[column / 2 * 4 + 2 * half + column % 2] = -INFINITY;
      }
    }
  }

  template <int Count>
  __device__ __forceinline__ bool move_references(const Params& p, int2 bits, float (&scores)[Count]) {
    float top[2] = {warp_max<4>(__int_as_float(bits.x)), warp_max<4>(__int_as_float(bits.y))};
    if (!__all_sync(kAllLanes, top[0] >= 0 && top[1] >= 0)) {
#pragma unroll
      for (int i = 0; i < Count; ++i) top[half_of(i)] = fmaxf(top[half_of(i)], scores[i]);
      top[0] = warp_max<4>(top[0]);
      top[1] = warp_max<4>(top[1]);
    }
    bool any_moved = false, any_huge = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float& reference = totals.reference[half];
      const float exponent = __fmul_rn(top[half], p.exponent_scale);
      const bool moves = exponent - reference >= kHeadroom;
      correction_[half] = moves ? fast_exp2(reference - exponent) : 1;
      totals.sum[half] *= correction_[half];
      any_moved |= moves && reference > -INFINITY;
      reference = moves ? exponent : reference;
      offset_[half] = reference > -INFINITY ? reference : 0;
      const bool is_huge = fabsf(offset_[half]) > kHugeExponent;
      const float limit = (reference + kHeadroom) * p.inverse_exponent_scale;
      limit_[half] = limit > 0 && !is_huge ? __float_as_int(limit) : kAlwaysLook;
      any_huge |= is_huge;
    }
    if (__any_sync(kAllLanes, any_huge)) {
      // Round the scaled scores as the reference was rounded, without an FMA, so that the highest one cancels
      // it exactly.
#pragma unroll
      for (float& score : scores) score = __fmul_rn(score, multiplier_);
      multiplier_ = 1;
    }
    return __any_sync(kAllLanes, any_moved);
  }

  int own_key_[2];
  /// The bits of the raw score at which the reference must move.
  int limit_[2] = {kAlwaysLook, kAlwaysLook};
  // These are valid for the current step only.
  float multiplier_, offset_[2], correction_[2];
};

}  // namespace nk::attention
