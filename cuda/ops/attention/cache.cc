#include "cache.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu.h"
#include "cpu/threads.h"
#include "cpu/vectors.h"
#include "lines/buffers.h"

namespace nk::attention {
namespace {

void normalize(const CacheWrite& p, float* head, const float* weights) {
  float squares[kMaxCpuHeadSize];
  for (int i = 0; i < p.head_size; ++i) squares[i] = head[i] * head[i];
  const float scale = 1 / std::sqrt(lines::sum_of(squares, p.head_size) / p.head_size + p.epsilon);
  for (int i = 0; i < p.head_size; ++i) head[i] *= scale * weights[i];
}

void store_int8(const float* values, int size, uint8_t* row) {
  auto* scales = reinterpret_cast<uint16_t*>(row + size);
  for (int first = 0, group = int8_group_columns(size); first < size; first += group) {
    const int end = std::min(first + group, size);
    // Magnitudes are compared as integers, among which a NaN is the largest.
    uint32_t largest = 0;
    for (int i = first; i < end; ++i)
      largest = std::max(largest, std::bit_cast<uint32_t>(std::abs(values[i])));
    *scales = std::bit_cast<uint32_t>(std::bit_cast<float>(largest) * kInt8Step) >> 16;
    const float inverse = inverse_of_scale(cpu::widen_bfloat16(*scales++));
    for (int i = first; i < end; ++i)
      row[i] = inverse ? int(values[i] * inverse + (kInt8Zero + 0.5f)) : kInt8Zero;
  }
}

void write_token(const CacheWrite& p, int token) {
  const int cache_row = p.cache_rows[token];
  if (p.is_padding(cache_row)) {
    std::fill_n(p.target<float>(token, 0, {CacheWrite::kQuery, 0}), p.heads * p.head_size, 0.f);
    return;
  }
  float cosines[kMaxCpuHeadSize / 2], sines[kMaxCpuHeadSize / 2];
  for (int i = 0; i < p.pairs; ++i) {
    const float angle = p.frequencies[i] * p.positions[token];
    cosines[i] = std::cos(angle) * p.rope_scale;
    sines[i] = std::sin(angle) * p.rope_scale;
  }
  for (int number = 0; number < p.all_heads(); ++number) {
    const CacheWrite::Head head = p.head(number);
    const bool quantizes = p.int8_rows && head.part != CacheWrite::kQuery;
    float buffer[kMaxCpuHeadSize];
    float* const values = quantizes ? buffer : p.target<float>(token, cache_row, head);
    std::copy_n(p.source<float>(token, head), p.head_size, values);
    if (const float* weights = p.inputs[head.part].norm) normalize(p, values, weights);
    for (int i = 0; head.part != CacheWrite::kValue && i < p.pairs; ++i) {
      const float first = values[i], second = values[p.pairs + i];
      values[i] = first * cosines[i] - second * sines[i];
      values[p.pairs + i] = second * cosines[i] + first * sines[i];
    }
    if (quantizes) store_int8(values, p.head_size, p.target<uint8_t>(token, cache_row, head));
  }
}

}  // namespace

void write_cache(Gpu* gpu, Element element, CacheWrite p) {
  if (p.tokens == 0) return;
  if (!gpu) {
    const int64_t grain = lines::grain_for(p.all_heads() * p.head_size);
    return cpu::parallel_for(p.tokens, grain, [&](int64_t begin, int64_t end) {
      cpu::with_vectors([&]<int> {
        for (int token = begin; token < end; ++token) write_token(p, token);
      });
    });
  }
  p.lane_bits = std::bit_width(p.head_size / kChunkColumns - 1u);
  gpu->launch(kernels::write_cache, {element},
              {{p.tokens, ceil_div(p.all_heads() << p.lane_bits, kCacheThreads)}, kCacheThreads}, p);
}

}  // namespace nk::attention
