// The portable kernel, for calls with a bias or a per-token mask. Each lane reads the terms of its own scores
// straight from global memory. The tiles are smaller than portable.cu's, which leaves registers for that.
#include "portable.cuh"

namespace nk::attention {
namespace {

/// Calls `use(score, term)` on each of a lane's scores. Rows and keys that stick out of the sequence read the
/// nearest term, and their scores are discarded later.
template <typename Value, int Count, typename Use>
__device__ __forceinline__ void for_each_term(const Params& p, const ScoreTable& table, const Tile& tile,
                                              const Step& step, int row_offset, float (&scores)[Count],
                                              Use use) {
  const Value* rows[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const RowPlace place = place_row(p, tile, clamp(lane_row(tile, row_offset, half), 0, tile.row_count - 1));
    rows[half] = table.row<Value>(tile.sequence, place.head, place.position);
  }
  const int lane_key = step.start + lane_index() % 4 * 2;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    use(scores[i], rows[half_of(i)][table.column(lane_key + i / 4 * 8 + i % 2)]);
  }
}

template <typename T, int Size>
__device__ __forceinline__ void attend(const BiasedParams& launch) {
  const Params& p = launch.params;
  const ScoreTerms& terms = launch.terms;
  const auto adjust = [&](const Tile& tile, const Step& step, int row_offset, auto& scores) {
#pragma unroll
    for (float& score : scores) score *= launch.scale;
    if (launch.soft_cap > 0) {
#pragma unroll
      for (float& score : scores) score = launch.soft_cap * fast_tanh(score);
    }
    const auto add = [](float& score, auto bias) { score += usable_bias(float(bias)); };
    if (terms.bias.data && terms.bias_is_float32) {
      for_each_term<float>(p, terms.bias, tile, step, row_offset, scores, add);
    } else if (terms.bias.data) {
      for_each_term<T>(p, terms.bias, tile, step, row_offset, scores, add);
    }
    if (terms.mask.data) {
      for_each_term<uint8_t>(p, terms.mask, tile, step, row_offset, scores,
                             [](float& score, uint8_t is_seen) { score = is_seen ? score : -INFINITY; });
    }
  };
  attend_portably<T, Size, kBiasedTileRows, biased_step_keys(Size)>(p, adjust);
}

}  // namespace

NK_16_BIT_KERNELS(biased_attention, __launch_bounds__(kPortableThreads, 2), attend, 64)
NK_16_BIT_KERNELS(biased_attention, __launch_bounds__(kPortableThreads, 2), attend, 128)
NK_16_BIT_KERNELS(biased_attention, __launch_bounds__(kPortableThreads, 2), attend, 256)

}  // namespace nk::attention
