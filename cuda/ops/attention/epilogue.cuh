// Attention's epilogue: divides the output by the softmax sum, and stores it and the log-sum-exp.
#pragma once

#include "primitives/softmax_part.cuh"
#include "primitives/store.cuh"
#include "softmax.cuh"

namespace nk::attention {

__device__ __forceinline__ uint16_t* row_pointer(const Operand& operand, int batch, int position, int head) {
  return operand.data + batch * operand.batch_stride + position * operand.row_stride +
         head * operand.head_stride;
}

/// Where one of a tile's rows lies in Q and in the output.
struct RowPlace {
  /// `batch` has the meaning of `Tile::q_batch`.
  int batch, position, head;
};

__device__ __forceinline__ RowPlace place_row(const Params& p, const Tile& tile, int row) {
  const int position = p.packed_heads.quotient(row);
  return {tile.q_batch, position, tile.first_head + row - position * p.packed_heads.value};
}

__device__ __forceinline__ uint16_t* row_pointer(const Operand& operand, const RowPlace& place) {
  return row_pointer(operand, place.batch, place.position, place.head);
}

/// The row of `partial_out` and `partial_log_sum` for one split's result.
__device__ __forceinline__ int64_t partial_row(const Params& p, const RowPlace& place, int split) {
  const int token = place.batch * (p.q_offsets ? 1 : p.q_rows) + place.position;
  return int64_t{split} * p.output_rows + (token * p.heads + place.head);
}

/// A row that saw no key has a `log2_sum` of minus infinity.
__device__ __forceinline__ void store_log_sum(const Params& p, const RowPlace& place, int split,
                                              float log2_sum) {
  if (split != kWhole) {
    p.partial_log_sum[partial_row(p, place, split)] = log2_sum;
  } else if (p.log_sum_exp) {
    const int first = p.q_offsets ? place.batch : place.batch * p.heads * p.q_rows;
    p.log_sum_exp[first + place.head * p.q_rows + place.position] = log2_sum * kLn2;
  }
}

/// A row that saw no key comes out as zeros.
__device__ __forceinline__ float normaliser(float sum) { return sum == 0 ? 0 : __fdividef(1, sum); }

// The next two finish the 16 rows that start `row_offset` rows into a tile, straight from a warp's registers.
// When keys are split, they write this split's result for the merge kernel instead.

/// Writes the rows' log-sum-exp, and gives the factors that `store_rows` needs.
__device__ __forceinline__ float2 close_rows(const Params& p, const Tile& tile, int row_offset,
                                             const RowTotals& totals) {
  const float2 sums{warp_sum<4>(totals.sum[0]), warp_sum<4>(totals.sum[1])};
  if (p.log_sum_exp || p.splits.value > 1) {
    // Four lanes share two rows. The first lane writes one row's result, and the second lane the other's.
    const int half = lane_index() % 2, row = lane_row(tile, row_offset, half);
    const float log2_sum =
        (half ? totals.reference[1] : totals.reference[0]) + __log2f(half ? sums.y : sums.x);
    if (lane_index() % 4 < 2 && tile.has_row(row))
      store_log_sum(p, place_row(p, tile, row), tile.split, log2_sum);
  }
  return {normaliser(sums.x), normaliser(sums.y)};
}

template <typename T, int Count>
__device__ __forceinline__ void store_rows(const Params& p, const Tile& tile, int row_offset, float2 factors,
                                           const float (&output)[Count]) {
  const int quad_lane = lane_index() % 4;
  const auto pair_at = [&](int block, int half) {
    const float factor = half ? factors.y : factors.x;
    return float2{output[4 * block + 2 * half] * factor, output[4 * block + 2 * half + 1] * factor};
  };
  if (p.splits.value > 1) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_row(tile, row_offset, half), columns = tile.has_row(row) ? p.head_size : 0;
      float* to =
          p.partial_out + partial_row(p, place_row(p, tile, row), tile.split) * p.head_size + 2 * quad_lane;
#pragma unroll
      for (int block = 0; block < Count / 4; ++block) {
        store_if(block * 8 < columns, reinterpret_cast<float2*>(to + block * 8), pair_at(block, half));
      }
    }
    return;
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = lane_row(tile, row_offset, half), columns = tile.has_row(row) ? p.head_size : 0;
    uint4* to = reinterpret_cast<uint4*>(row_pointer(p.out, place_row(p, tile, row))) + quad_lane;
#pragma unroll
    for (int block = 0; block < Count / 4; block += 4) {
      uint32_t words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words[i] = pack_pair<T>(pair_at(block + i, half).x, pair_at(block + i, half).y);
      quad_transpose(words);
      store_if(block * 8 < columns - quad_lane * 8, to + block, words);
    }
  }
}

/// Writes four columns of the result of one split, or with `kWhole` of the output itself.
__device__ __forceinline__ void store_part(const Params& p, const SoftmaxPart& part, const RowPlace& place,
                                           int column, int split) {
  const float scale = normaliser(part.sum);
  const float4 out{part.values[0] * scale, part.values[1] * scale, part.values[2] * scale,
                   part.values[3] * scale};
  if (split == kWhole) {
    *reinterpret_cast<uint2*>(row_pointer(p.out, place) + column) =
        p.bfloat16 ? uint2{pack_pair<BFloat16>(out.x, out.y), pack_pair<BFloat16>(out.z, out.w)}
                   : uint2{pack_pair<Half>(out.x, out.y), pack_pair<Half>(out.z, out.w)};
  } else {
    *reinterpret_cast<float4*>(p.partial_out + partial_row(p, place, split) * p.head_size + column) = out;
  }
  if (column == 0) store_log_sum(p, place, split, part.reference + __log2f(part.sum));
}

}  // namespace nk::attention
