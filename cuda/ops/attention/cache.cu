// The QK norm, RoPE and KV cache write (see cache.h). A few neighbouring lanes take one head of one token.
#include "cache.h"
#include "launch/kernel.cuh"
#include "primitives/floats.cuh"

namespace nk::attention {
namespace {

/// Gives `own` after the rotation. `partner` is the other value of its pair.
__device__ __forceinline__ float turn(const CacheWrite& p, float own, float partner, bool is_second,
                                      float frequency, int position) {
  float sine, cosine;
  fast_sincos(__fmul_rn(frequency, position), sine, cosine);
  return (own * cosine + (is_second ? partner : -partner) * sine) * p.rope_scale;
}

/// The scale of the 8-bit group that holds this lane's values. The whole warp calls this.
__device__ __forceinline__ float group_scale(const CacheWrite& p, const Floats<8>& values) {
  // Magnitudes are compared as integers, among which a NaN is the largest.
  uint32_t largest = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) largest = max(largest, __float_as_uint(values[i]) & 0x7fffffff);
  const int lanes = min(1 << p.lane_bits, int8_group_columns(p.head_size) / kChunkColumns);
  for (int step = 1; step < lanes; step *= 2)
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, step));
  return __uint_as_float(__float_as_uint(__uint_as_float(largest) * kInt8Step) & 0xffff0000);
}

__device__ __forceinline__ void store_int8(const CacheWrite& p, uint8_t* row, int column,
                                           const Floats<8>& values, float scale) {
  const float inverse = inverse_of_scale(scale);
  Run<uint8_t, 8> bytes;
#pragma unroll
  for (int i = 0; i < 8; ++i) bytes[i] = __float2int_rn(values[i] * inverse) + kInt8Zero;
  *reinterpret_cast<Run<uint8_t, 8>*>(row + column) = bytes;
  const int group = int8_group_columns(p.head_size);
  if (column % group == 0)
    reinterpret_cast<uint16_t*>(row + p.head_size)[column / group] = __float_as_uint(scale) >> 16;
}

template <typename T>
__device__ __forceinline__ void write_head(const CacheWrite& p) {
  let_next_kernel_start();
  const int token = blockIdx.x, thread = blockIdx.y * kCacheThreads + threadIdx.x;
  const int lanes = 1 << p.lane_bits, number = thread >> p.lane_bits;
  const int column = (thread & (lanes - 1)) * kChunkColumns;
  const bool exists = number < p.all_heads() && column < p.head_size;
  const CacheWrite::Head head = p.head(number);
  const T* const source = p.source<T>(token, head);
  const float* const norm = p.inputs[head.part].norm;
  const bool turns = exists && head.part != CacheWrite::kValue && column < 2 * p.pairs;
  const bool is_second = column >= p.pairs, pairs_whole_lanes = p.pairs % kChunkColumns == 0;

  wait_for_earlier_kernels();
  const int position = p.positions[token], cache_row = p.cache_rows[token];
  Floats<8> values{}, weights{}, frequencies{};
  if (exists) values = load_elements<8>(source + column);
  if (exists && norm) weights = load_floats<8>(norm + column);
  if (turns && pairs_whole_lanes) frequencies = load_floats<8>(p.frequencies + column - is_second * p.pairs);

  float squares = dot(values, values);
  for (int step = 1; step < lanes; step *= 2) squares += __shfl_xor_sync(kAllLanes, squares, step);
  const float scale = rsqrtf(__fdividef(squares, p.head_size) + p.epsilon);
  if (norm) values = values * weights * scale;

  if (pairs_whole_lanes) {
    const int partner_lane = lane_index() + (is_second ? -p.pairs : p.pairs) / kChunkColumns;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float partner = __shfl_sync(kAllLanes, values[i], partner_lane);
      if (turns) values[i] = turn(p, values[i], partner, is_second, frequencies[i], position);
    }
  } else if (turns) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int own = column + i, other = own < p.pairs ? own + p.pairs : own - p.pairs;
      if (own >= 2 * p.pairs) break;
      const float partner = float(source[other]) * (norm ? norm[other] * scale : 1);
      values[i] = turn(p, values[i], partner, other < own, p.frequencies[min(own, other)], position);
    }
  }
  const bool is_padding = p.is_padding(cache_row);
  const float int8_scale = p.int8_rows ? group_scale(p, values) : 0;
  if (!exists || (is_padding && head.part != CacheWrite::kQuery)) return;
  if (p.int8_rows && head.part != CacheWrite::kQuery) {
    store_int8(p, p.target<uint8_t>(token, cache_row, head), column, values, int8_scale);
  } else {
    store_elements(p.target<T>(token, cache_row, head) + column, is_padding ? Floats<8>{} : values);
  }
}

}  // namespace

NK_16_BIT_KERNELS(write_cache, __launch_bounds__(kCacheThreads), write_head)

}  // namespace nk::attention
