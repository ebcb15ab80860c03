// What the CPU's two attention kernels share: finding a sequence's rows, and reading them as floats.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <vector>

#include "cpu/numeric.h"
#include "int8_rows.h"

namespace nk::attention {

inline constexpr int kMaxCpuHeadSize = 256;

struct Sequence {
  int index;
  /// Multiply the operands' `batch_stride`: the sequence's number, or its first row when packed.
  int q_batch, kv_batch;
  int queries, keys;
};

inline char* row_address(const Operand& operand, Element element, int batch, int row, int head) {
  const int64_t offset = batch * operand.batch_stride + row * operand.row_stride + head * operand.head_stride;
  return reinterpret_cast<char*>(operand.data) + offset * (element == Element::kFloat32 ? 4 : 2);
}

/// Gives a row as floats: where it lies if it is float32, and otherwise converted into `buffer`. A null
/// row reads as zeros.
inline const float* read_row(Element element, const char* row, int size, float* buffer) {
  alignas(64) static constexpr float kZeros[kMaxCpuHeadSize] = {};
  if (!row) return kZeros;
  if (element == Element::kFloat32) return reinterpret_cast<const float*>(row);
  const auto* halves = reinterpret_cast<const uint16_t*>(row);
  if (element == Element::kFloat16) {
    std::transform(halves, halves + size, buffer, [](uint16_t bits) { return cpu::widen_half(bits); });
  } else {
    std::transform(halves, halves + size, buffer, [](uint16_t bits) { return cpu::widen_bfloat16(bits); });
  }
  return buffer;
}

/// `read_row` for a row of K or V, which may have 8 bits.
inline const float* read_key(const Problem& p, Element element, const char* row, float* buffer) {
  if (!p.int8_rows || !row) return read_row(element, row, p.head_size, buffer);
  const auto* scales = reinterpret_cast<const uint16_t*>(row + p.head_size);
  for (int first = 0, group = int8_group_columns(p.head_size); first < p.head_size; first += group) {
    const float scale = cpu::widen_bfloat16(*scales++);
    std::transform(row + first, row + std::min(first + group, p.head_size), buffer + first,
                   [&](uint8_t byte) { return (byte - kInt8Zero) * scale; });
  }
  return buffer;
}

/// Pages and other heads break up the stream of a head's rows of K or V, so the processor does not prefetch
/// them by itself.
inline void prefetch_key(const Problem& p, Element element, const char* row) {
  const int bytes =
      p.int8_rows ? int8_row_bytes(p.head_size) : p.head_size * (element == Element::kFloat32 ? 4 : 2);
  for (int byte = 0; row && byte < bytes; byte += 64) __builtin_prefetch(row + byte);
}

[[gnu::noinline]] inline void write_row(Element element, char* row, const float* values, int size) {
  if (element == Element::kFloat32) std::copy_n(values, size, reinterpret_cast<float*>(row));
  if (element == Element::kFloat16) std::copy_n(values, size, reinterpret_cast<__half*>(row));
  if (element == Element::kBFloat16) std::copy_n(values, size, reinterpret_cast<__nv_bfloat16*>(row));
}

/// The address of a key's row of K or V; null if the page table gives it no valid page.
inline const char* key_address(const Problem& p, const Operand& operand, Element element,
                               const Sequence& sequence, int key, int kv_head) {
  const PageTable& pages = p.pages;
  if (!pages.data) return row_address(operand, element, sequence.kv_batch, key, kv_head);
  const int page = pages.data[sequence.index * pages.stride + key / pages.page_size];
  if (page < 0 || page >= pages.page_count) return nullptr;
  return row_address(operand, p.int8_rows ? Element::kFloat16 : element, page, key % pages.page_size,
                     kv_head);
}

inline void write_log_sum_exp(const Problem& p, const Sequence& sequence, int head, int position,
                              float value) {
  if (!p.log_sum_exp) return;
  const int first = p.q_offsets ? sequence.q_batch : sequence.index * p.heads * p.q_rows;
  p.log_sum_exp[first + head * p.q_rows + position] = value;
}

/// Whether `decode_on_cpu` can take this problem's sequences that have one query.
bool decodes_on_cpu(const Problem& p, const ScoreTerms& terms);
void decode_on_cpu(const Problem& p, Element element, const std::vector<Sequence>& sequences);

}  // namespace nk::attention
