// The GEMV of quantised weights, which lie in the tiles of formats/tiles.h. A row group is one band.
//
// A piece has two or four units, each one span (`Task::span_columns`) of one band. The units are different
// bands, or where too few bands are left, further spans of the same ones. Each warp takes half a tile of
// every unit: four groups of 32 columns. The codes go to the tensor cores as they are, and the scales are
// applied to the float32 sums, so no weight is rounded.
//
// One MMA takes a group of a band, with the group's first 16 columns as rows 0 to 7 of its left operand and
// the other 16 as rows 8 to 15. For group t the right operand has those two halves of the input in columns 2t
// and 2t + 1, and zeros elsewhere. The four groups thus share an accumulator, and lane 4g + t ends up with
// the sums of row g in group t. So each lane decodes the scales of just one group.
#pragma once

#include "formats/tiles.cuh"
#include "multiply.cuh"

namespace nk::megakernel {

static_assert(kGroupRows == formats::kBandRows && 2 * kSliceColumns == formats::kTileColumns);

/// How a matrix's tiles fill the runs of a piece.
struct TiledPiece {
  formats::TileLayout layout;
  /// A run holds two tiles if they fit, and otherwise one. On Hopper a unit's runs are joined into one copy.
  int run_tiles, units, unit_runs;

  __device__ __forceinline__ TiledPiece(int format, int group_size, int columns)
      : layout({format, group_size}, columns),
        run_tiles(2 * layout.tile_bytes <= kRunStride ? 2 : 1),
        units(2 * run_tiles),
        unit_runs(run_tiles == 2 ? 2 : 4) {}

  __device__ __forceinline__ int tile_offset(int tile) const {
    if (NK_HOPPER) return tile * layout.tile_bytes;
    return run_tiles == 2 ? tile / 2 * kRunStride + tile % 2 * layout.tile_bytes : tile * kRunStride;
  }

  /// With `left` bands to go, the next pieces have 2 to this power of them. Unit i is the band in its low
  /// bits.
  __device__ __forceinline__ int band_bits(int left) const { return min(left - 1, run_tiles); }
};

/// The producer's side: pushes these row groups of `weights`, a matrix with `columns`. `span_start(i)` places
/// the task's span i: how many bands further on it lies, and after how many whole spans of its band.
template <typename SpanStart>
__device__ __forceinline__ void stream_quantized(RingWriter& ring, const DecodePlan& plan,
                                                 const Weights& weights, int columns, Share groups,
                                                 const Task& task, int bytes_in_flight,
                                                 SpanStart span_start) {
  const TiledPiece piece(weights.format, weights.group_size, columns);
  const int unit_bytes = kPieceColumns / formats::kTileColumns * piece.layout.tile_bytes;
  const int unit = lane_index() % kRuns * piece.units / kRuns, run = lane_index() & piece.unit_runs - 1;
  const int run_bytes = !NK_HOPPER ? piece.run_tiles * piece.layout.tile_bytes : run == 0 ? unit_bytes : 0;
  // Too few bytes in flight cost more than too many, so this mostly rounds up.
  const int bytes = piece.units * min(unit_bytes, weights.row_bytes);
  const int in_flight = pieces_in_flight(plan, bytes, bytes_in_flight + bytes * 3 / 4);
#pragma unroll 1
  for (int first = 0; first < groups.count; first += 1 << piece.band_bits(groups.count - first)) {
    const int bits = piece.band_bits(groups.count - first), index = first + (unit & (1 << bits) - 1);
#pragma unroll 1
    for (int spans = 0; spans * task.span_columns < task.chunk.columns; spans += piece.units >> bits) {
      const int span = spans + (unit >> bits);
      const bool exists = index < groups.count && span * task.span_columns < task.chunk.columns;
      const auto [later_bands, in_band] = span_start(exists ? span : 0);
      const int at = in_band * unit_bytes + run * run_bytes;
      ring.push(weights.data + int64_t{groups.group(index) + later_bands} * weights.row_bytes + at,
                exists ? min(run_bytes, weights.row_bytes - at) : 0, in_flight);
    }
  }
}

/// A warp's slice of one token's input, as the right operands of its four groups.
template <typename T>
class GroupedSlice {
 public:
  /// Codes are read as subnormal numbers. In bfloat16 their products would underflow float32, so the input is
  /// first multiplied by 2 to this power.
  static constexpr int kBoost = kIsBFloat16<T> ? 80 : 0;

  /// The sums of the two halves of this lane's group.
  float sums[2];

  __device__ __forceinline__ void load(uint32_t address, int lane) {
    const uint32_t own = address + lane / 4 * 32 + lane % 4 * 4;
    const uint32_t words[2] = {shared_at<uint32_t>(own), shared_at<uint32_t>(own + 16)};
    constexpr uint32_t kOnes = kIsBFloat16<T> ? 0x3f803f80 : 0x3c003c00;
    const uint32_t ones[4] = {kOnes, kOnes, kOnes, kOnes};
    float totals[4] = {};
    mma_16x8x16<T>(totals, ones, words[0], words[1]);
    sums[0] = totals[0], sums[1] = totals[1];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t factors = lane / 8 == i / 2 ? kOnes + (kBoost << 7) * 0x00010001 : 0;
      operands_[i / 2][i % 2] = formats::multiply_pairs<T>(words[i % 2], factors);
    }
  }

  __device__ __forceinline__ void multiply(float (&dots)[4], const uint32_t (&codes)[4], int group) const {
    mma_16x8x16<T>(dots, codes, operands_[group][0], operands_[group][1]);
  }

 private:
  uint32_t operands_[4][2];
};

/// Gives lane t of each four neighbouring lanes the sum of their `values[t]`.
__device__ __forceinline__ float quad_sums(const float (&values)[4], int lane) {
  const auto add_pair = [&](float low, float high, int bit) {
    return (lane & bit ? high : low) + __shfl_xor_sync(kAllLanes, lane & bit ? low : high, bit);
  };
  return add_pair(add_pair(values[0], values[1], 1), add_pair(values[2], values[3], 1), 2);
}

/// Multiplies `1 << band_bits` row groups of a task, from number `first` on. The loop has no branches, so
/// that the units' instructions interleave: it computes all `Units`, and drops the sums of those that are not
/// there.
template <typename T, formats::Codes Kind, int Units, int Tokens>
__device__ __forceinline__ void multiply_bands(Worker<Tokens>& worker, const TiledPiece& piece,
                                               const Task& task, int first, int band_bits) {
  using namespace formats;
  using Lane = LaneCodes<Kind>;
  // The products of a group's first half are too small by this factor, and the other sums are brought into
  // line.
  constexpr int kExponent = Lane::template exponent<T>(0) - GroupedSlice<T>::kBoost;
  const int lane = worker.lane, half = worker.warp % 2, in_unit = piece.tile_offset(worker.warp / 2);
  const int to_codes = piece.layout.header_bytes + half * 2 * chunk_bytes(Kind);
  const int end = worker.warp * kSliceColumns < task.span_columns ? task.chunk.columns : 0;
  float sums[4][Tokens] = {};

  int start = 0;
#pragma unroll 1
  do {
    const uint32_t slot = worker.ring.acquire();
    const auto header = [&](int unit) {
      return &shared_at<uint8_t>(slot + in_unit) + unit * piece.unit_runs % kRuns * kRunStride;
    };
    Lane codes[Units][2];
#pragma unroll
    for (int i = 0; i < 2 * Units; ++i)
      codes[i / 2][i % 2] = {header(i / 2) + to_codes + i % 2 * chunk_bytes(Kind), lane};
    float scales[Units][2], offsets[Units][2];
    with_scales<Kind>(piece.layout, [&](auto scales_of) {
#pragma unroll
      for (int unit = 0; unit < Units; ++unit) {
        const GroupScales group = scales_of(header(unit), lane / 4, half, lane % 4);
#pragma unroll
        for (int i = 0; i < 2; ++i)
          scales[unit][i] = group.scales[i],
          offsets[unit][i] = fmaf(-group.zero, group.scales[i], group.minimum);
      }
    });

    uint32_t used = 0;
    GroupedSlice<T> slices[Tokens];
#pragma unroll
    for (int unit = 0; unit < Units; ++unit) {
      const int column = start + (unit >> band_bits) * task.span_columns + worker.warp * kSliceColumns;
#pragma unroll
      for (int token = 0; token < Tokens; ++token)
        slices[token].load(worker.input_address(token) + column * 2, lane);
      float dots[Tokens][4] = {};
#pragma unroll
      for (int group = 0; group < 4; ++group) {
        uint32_t operand[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Lane& own = codes[unit][group / 2];
          const int step = group % 2 * 2 + i % 2;
          if constexpr (Kind == Codes::kInt4)
            operand[i] = own.nibble_pairs(group % 2, i / 2) & (i % 2 ? 0x00f000f0 : ~0u);
          else
            operand[i] = own.template pair<T>(step, i / 2);
        }
#pragma unroll
        for (int token = 0; token < Tokens; ++token) slices[token].multiply(dots[token], operand, group);
      }
#pragma unroll
      for (int token = 0; token < Tokens; ++token) {
        const float *dot = dots[token], *input = slices[token].sums, small = two_to(-kExponent);
        float sum = sums[unit][token];
        if constexpr (Kind == Codes::kInt6) {
          sum = fmaf(scales[unit][0], dot[0], fmaf(offsets[unit][0], input[0] * small, sum));
          sum = fmaf(scales[unit][1], dot[3], fmaf(offsets[unit][1], input[1] * small, sum));
        } else {
          // The 4-bit codes of the first half were not masked. What the second half's added to them is
          // `dot[2]`.
          const float both = Kind == Codes::kInt4 ? fmaf(dot[3], 0x1p-4f, dot[0] - dot[2]) : dot[0] + dot[3];
          sum = fmaf(scales[unit][0], both, fmaf(offsets[unit][0], (input[0] + input[1]) * small, sum));
        }
        if (token == 0) used |= __float_as_uint(sum);
        // Past the last column the slot holds stale bytes, which may not be finite scales.
        if (column < end && unit < piece.units) sums[unit][token] = sum;
      }
    }
    // As in `multiply_plain`, the release must depend on the loaded weights.
    Ring::release(slot + (used & worker.plan.slots >> 31));
  } while ((start += (piece.units >> band_bits) * task.span_columns) < task.chunk.columns);

#pragma unroll
  for (int token = 0; token < Tokens; ++token) {
    if (Units > 2 && band_bits < 2) sums[0][token] += sums[2][token], sums[1][token] += sums[3][token];
    if (band_bits < 1) sums[0][token] += sums[1][token];
  }
  const auto store = [&](int band, const float (&values)[4]) {
    const float sum = quad_sums(values, lane) * two_to(kExponent);
    if (band < 1 << band_bits && first + band < task.groups) add_sum<T>(worker, task, first + band, sum);
  };
  if constexpr (Tokens == 1) {
    store(lane % 4, {sums[0][0], sums[1][0], sums[2][0], sums[3][0]});
  } else {
#pragma unroll
    for (int band = 0; band < Units; ++band) store(band, sums[band]);
  }
}

/// The consumer's side: multiplies the pieces of `stream_quantized` by the input, and stores each group's
/// sums. The two formats of most files get loops of their own, whose offsets and scales need no choices at
/// run time.
template <typename T, int Tokens>
__device__ __forceinline__ void multiply_quantized(Worker<Tokens>& worker, const Weights& weights,
                                                   int columns, const Task& task) {
  using namespace weight_formats;
  using formats::Codes;
  const int format = warp_uniform(weights.format);
  const auto multiply = [&]<Codes Kind>(const TiledPiece& piece, int first) {
#pragma unroll 1
    for (int bits; first < task.groups; first += 1 << bits) {
      bits = piece.band_bits(task.groups - first);
      multiply_bands<T, Kind, code_bits(Kind) == 4 ? 4 : 2>(worker, piece, task, first, bits);
    }
  };
  if (format == kQ4K) {
    // Four different bands share their slice of the input.
    const TiledPiece piece(kQ4K, 0, columns);
    int first = 0;
#pragma unroll 1
    for (; first + 2 < task.groups; first += 4)
      multiply_bands<T, Codes::kInt4, 4>(worker, piece, task, first, 2);
    return multiply.template operator()<Codes::kInt4>(piece, first);
  }
  if (format == kQ6K) return multiply.template operator()<Codes::kInt6>({kQ6K, 0, columns}, 0);
  const TiledPiece piece(format, warp_uniform(weights.group_size), columns);
  formats::with_codes(piece.layout.codes, [&]<Codes Kind>() {
    if constexpr (Kind != Codes::kInt6) multiply.template operator()<Kind>(piece, 0);
  });
}

/// One weight of a matrix with this many columns, for the embedding lookup.
__device__ __forceinline__ float quantized_weight(const Weights& weights, int columns, int row, int column) {
  return formats::weight_at({{weights.format, weights.group_size}, columns},
                            reinterpret_cast<const uint8_t*>(weights.data), row, column);
}

}  // namespace nk::megakernel
