// The GEMV of quantised weights, which lie in the tiles of formats/tiles.h. A row group is one band.
//
// A piece is 1,024 columns of two or four bands, and each warp takes half a tile of each band: four groups of
// 32 columns. The codes go to the tensor cores as they are, and the scales are applied to the float32 sums,
// so no weight is rounded.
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

/// How a matrix's tiles fill the runs of a piece. A run holds two tiles if they fit, and otherwise one.
struct TiledPiece {
  formats::TileLayout layout;
  int run_tiles, bands, band_runs;

  __device__ __forceinline__ TiledPiece(const Weights& weights, int columns)
      : layout({weights.format, weights.group_size}, columns),
        run_tiles(2 * layout.tile_bytes <= kRunStride ? 2 : 1),
        bands(2 * run_tiles),
        band_runs(run_tiles == 2 ? 2 : 4) {}
};

/// The producer's side: pushes a chunk of the columns of these row groups of `weights`, a matrix with
/// `columns`.
__device__ __forceinline__ void stream_quantized(RingWriter& ring, const DecodePlan& plan,
                                                 const Weights& weights, int columns, Share groups,
                                                 Chunk chunk, int bytes_in_flight) {
  const TiledPiece piece(weights, columns);
  const int run_bytes = piece.run_tiles * piece.layout.tile_bytes, band_bytes = piece.band_runs * run_bytes;
  const int own_band = lane_index() % kRuns * piece.bands / kRuns,
            own_run = lane_index() & piece.band_runs - 1;
#pragma unroll 1
  for (int first = 0; first < groups.count; first += piece.bands) {
    const int bands = min(piece.bands, groups.count - first);
    // Pieces vary in size, and too few bytes in flight cost more than too many, so this mostly rounds up.
    const int bytes = bands * band_bytes,
              in_flight = pieces_in_flight(plan, bytes, bytes_in_flight + bytes * 3 / 4);
    const char* band = weights.data + int64_t{groups.group(first + own_band)} * weights.row_bytes;
    int offset = chunk.first / kPieceColumns * band_bytes + own_run * run_bytes;
#pragma unroll 1
    for (int column = 0; column < chunk.columns; column += kPieceColumns, offset += band_bytes)
      ring.push(band + offset, own_band < bands ? min(run_bytes, weights.row_bytes - offset) : 0, in_flight);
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

/// Multiplies up to `Bands` row groups of a task, from number `first` on. It always computes that many, so
/// that the loop has no branches, and drops the sums of those that are not there.
template <typename T, formats::Codes Kind, int Bands, int Tokens>
__device__ __forceinline__ void multiply_bands(Worker<Tokens>& worker, const TiledPiece& piece,
                                               const Task& task, int first) {
  using namespace formats;
  using Lane = LaneCodes<Kind>;
  // The products of a group's first half are too small by this factor, and the other sums are brought into
  // line.
  constexpr int kExponent = Lane::template exponent<T>(0) - GroupedSlice<T>::kBoost;
  const int lane = worker.lane, tile = worker.warp / 2, half = worker.warp % 2;
  const int in_band =
      piece.run_tiles == 2 ? tile / 2 * kRunStride + tile % 2 * piece.layout.tile_bytes : tile * kRunStride;
  const int to_codes = piece.layout.header_bytes + half * 2 * chunk_bytes(Kind);
  float sums[Bands][Tokens] = {};

#pragma unroll 1
  for (int column = worker.warp * kSliceColumns; column - worker.warp * kSliceColumns < task.chunk.columns;
       column += kPieceColumns) {
    GroupedSlice<T> slices[Tokens];
#pragma unroll
    for (int token = 0; token < Tokens; ++token)
      slices[token].load(worker.input_address(token) + column * 2, lane);
    const uint32_t slot = worker.ring.acquire();
    uint32_t used = 0;
    // Past the last column the slot holds stale bytes, which may not be finite scales.
    if (column < task.chunk.columns) {
      const auto header = [&](int band) {
        return &shared_at<uint8_t>(slot + in_band + band * piece.band_runs % kRuns * kRunStride);
      };
      Lane codes[Bands][2];
#pragma unroll
      for (int i = 0; i < 2 * Bands; ++i)
        codes[i / 2][i % 2] = {header(i / 2) + to_codes + i % 2 * chunk_bytes(Kind), lane};
      float scales[Bands][2], offsets[Bands][2];
      with_scales<Kind>(piece.layout, [&](auto scales_of) {
#pragma unroll
        for (int band = 0; band < Bands; ++band) {
          const GroupScales group = scales_of(header(band), lane / 4, half, lane % 4);
#pragma unroll
          for (int i = 0; i < 2; ++i)
            scales[band][i] = group.scales[i],
            offsets[band][i] = fmaf(-group.zero, group.scales[i], group.minimum);
        }
      });

      float dots[Bands][Tokens][4] = {};
#pragma unroll
      for (int i = 0; i < 4 * Bands; ++i) {
        const int group = i / Bands, band = i % Bands;
        uint32_t operand[4];
#pragma unroll
        for (int j = 0; j < 4; ++j)
          operand[j] = codes[band][group / 2].template pair<T>(group % 2 * 2 + j % 2, j / 2);
#pragma unroll
        for (int token = 0; token < Tokens; ++token)
          slices[token].multiply(dots[band][token], operand, group);
      }
#pragma unroll
      for (int i = 0; i < Bands * Tokens; ++i) {
        const int band = i / Tokens, token = i % Tokens;
        const float *dot = dots[band][token], *input = slices[token].sums, unit = two_to(-kExponent);
        float& sum = sums[band][token];
        if constexpr (Kind == Codes::kInt6) {
          sum = fmaf(scales[band][0], dot[0], fmaf(offsets[band][0], input[0] * unit, sum));
          sum = fmaf(scales[band][1], dot[3], fmaf(offsets[band][1], input[1] * unit, sum));
        } else {
          sum = fmaf(offsets[band][0], (input[0] + input[1]) * unit, sum);
          sum = fmaf(scales[band][0], fmaf(dot[3], two_to(-Lane::shift(1)), dot[0]), sum);
        }
        if (token == 0) used |= __float_as_uint(sum);
      }
    }
    // As in `multiply_plain`, the release must depend on the loaded weights.
    Ring::release(slot + (used & worker.plan.slots >> 31));
  }

#pragma unroll
  for (int band = 0; band < Bands; ++band) {
    float own = 0;
#pragma unroll
    for (int token = 0; token < Tokens; ++token) {
      float sum = sums[band][token];
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
      if (token == worker.own_token()) own = sum;
    }
    if (band < piece.bands && first + band < task.groups)
      store_sum<T>(worker, task, first + band, own * two_to(kExponent));
  }
}

/// The consumer's side: multiplies the pieces of `stream_quantized` by the input, and stores each group's
/// sums.
template <typename T, int Tokens>
__device__ __forceinline__ void multiply_quantized(Worker<Tokens>& worker, const Weights& weights,
                                                   int columns, const Task& task) {
  Weights uniform = weights;
  uniform.format = warp_uniform(weights.format), uniform.group_size = warp_uniform(weights.group_size);
  const TiledPiece piece(uniform, columns);
  formats::with_codes(piece.layout.codes, [&]<formats::Codes Kind>() {
#pragma unroll 1
    for (int first = 0; first < task.groups; first += piece.bands)
      multiply_bands<T, Kind, code_bits(Kind) == 4 ? 4 : 2>(worker, piece, task, first);
  });
}

/// One weight of a matrix with this many columns, for the embedding lookup.
__device__ __forceinline__ float quantized_weight(const Weights& weights, int columns, int row, int column) {
  return formats::weight_at({{weights.format, weights.group_size}, columns},
                            reinterpret_cast<const uint8_t*>(weights.data), row, column);
}

}  // namespace nk::megakernel
