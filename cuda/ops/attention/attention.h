// Forward attention on raw pointers: describe a `Problem`, `make_plan` for it, then `run` the plan.
// On the CPU, call `run_on_cpu`.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernel_constants.h"
#include "launch/gpu.h"

namespace nk::attention {

/// A [batch, row, head, column] tensor with contiguous columns. The pointer and the strides (given in
/// elements) are multiples of 16 bytes. Elements have 16 bits, except that the CPU also takes float32.
struct Operand {
  uint16_t* data;
  int64_t batch_stride, row_stride, head_stride;
};

/// Bytes laid out [batch, head, query block, key block], non-zero where a block is attended to.
struct BlockMask {
  const uint8_t* data;
  int64_t batch_stride, head_stride, row_stride;
  int block_size;
};

/// The page table of a paged KV cache, laid out [sequence, page]. K and V are then [page, row in page, head,
/// column].
struct PageTable {
  const int* data;
  int64_t stride;
  int page_size, page_count;
};

/// Null pointers turn features off. What lies in device memory is not trusted: offsets and lengths are
/// clamped, and a page that is not in the cache reads as zeros.
struct Problem {
  bool bfloat16;
  /// Whether K and V are pages of 8-bit rows (int8_rows.h). Their strides still count 16-bit words, and a
  /// page's rows for one head are contiguous.
  bool int8_rows;
  Operand q, k, v, out;
  /// Contiguous [batch, head, row], or [head, row] when queries are packed.
  float* log_sum_exp;
  int batch, heads, kv_heads, head_size;
  /// The rows in each sequence, or the total of all sequences when they are packed (varlen).
  int q_rows, kv_rows;
  /// batch + 1 row offsets of packed sequences. The operands' `batch_stride` then equals their `row_stride`.
  const int *q_offsets, *kv_offsets;
  const int* kv_lengths;
  PageTable pages;
  BlockMask mask;
  /// The softmax scale, which must be positive.
  float scale;
  /// The cap of tanh soft-capping on the scores, or zero for none.
  float soft_cap;
  /// How many keys a query sees before and after its own; the last query lines up with the last key.
  int window_left, window_right;
  /// Whether packed rows that belong to no sequence get zeros in `out`, and minus infinity in `log_sum_exp`.
  /// Otherwise they are not written.
  bool clears_out, clears_log_sum_exp;
};

/// The kernels exist for three head sizes, and pad the others with zeros.
constexpr int padded_head_size(int head_size) { return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256; }

/// A value for each score, laid out [sequence, head, query, key], with a stride of zero where it repeats.
/// Queries and keys count from the start of their sequence. Packed sequences may be longer than the table,
/// and then read its last row or column.
struct ScoreTable {
  const void* data;
  int64_t batch_stride, head_stride, query_stride, key_stride;
  int last_query, last_key;

  template <typename Value>
  NK_ANYWHERE const Value* row(int sequence, int head, int query) const {
    return static_cast<const Value*>(data) + sequence * batch_stride + head * head_stride +
           (query < last_query ? query : last_query) * query_stride;
  }
  NK_ANYWHERE int64_t column(int key) const {
    return (key < 0 ? 0 : key < last_key ? key : last_key) * key_stride;
  }
};

/// What applies to the scores after the scale and the soft cap. It is apart from `Problem`, so that the
/// kernels without it keep their parameters.
struct ScoreTerms {
  /// Added to the scores. Its elements are float32, or else the operands' type.
  ScoreTable bias;
  bool bias_is_float32;
  /// Bytes that are zero where a query does not see a key.
  ScoreTable mask;

  bool any() const { return bias.data || mask.data; }
};

/// Models often mask with the lowest finite float, which would overflow as a base-2 exponent.
NK_ANYWHERE float usable_bias(float bias) {
  constexpr float kLowest = -2e38f;
  return bias < kLowest && bias != -INFINITY ? kLowest : bias;
}

enum class Path { kHopper, kPortable, kBiased, kDecode, kRagged };

/// How a problem is cut into tiles, and which kernel takes them.
struct Plan {
  Path path;
  /// GQA packing: how many query heads of one KV head share a tile. In a tile's rows the head varies fastest,
  /// then the position.
  int packed_heads;
  int tile_rows;
  /// Split-KV: how many splits a tile's keys are divided into, and the fewest keys that are worth a split.
  int splits, min_split_keys;
  /// Hopper only: whether blocks take tiles from an atomic counter (dynamic scheduling), because the tiles'
  /// costs differ.
  bool draws_tiles;
  /// In a batch that mixes prompts with decoding sequences, the ragged decode kernel takes those with up to
  /// this many rows for a KV head, and `path` the others. Otherwise it is 0.
  int ragged_rows;
  size_t scratch_bytes;
};

Plan make_plan(const DeviceTraits& device, const Problem& problem, const ScoreTerms& terms,
               bool force_portable);

/// `scratch` holds `plan.scratch_bytes`, aligned to 16 bytes, with any contents.
void run(Gpu& gpu, const Problem& problem, const ScoreTerms& terms, const Plan& plan, void* scratch);

/// `element` is the operands' type, and `problem.bfloat16` is ignored.
void run_on_cpu(const Problem& problem, const ScoreTerms& terms, Element element);

}  // namespace nk::attention
