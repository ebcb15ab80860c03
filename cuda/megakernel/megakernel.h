// What the language-model kernels take. lib/llm/checkpoint/layout.ts lays the model out in memory to match,
// and lib/runtime/native/kernel-constants.ts has the limits and codes that both sides use.
//
// A weight matrix is stored in tiles of 8 rows by 64 columns, swizzled as in primitives/hardware.h; a
// group of 8 rows has its tiles side by side. So a run of bytes is ready for the tensor cores wherever it is
// copied to, and decoding and prefill share one copy. Sizes are padded with zeros: widths to a multiple of
// 64, attention heads to 64, 128 or 256, and DeltaNet heads to 128.
//
// The rows of a layer's first projection are
//   attention: queries, keys, values, then gates if it has them; rotary pairs are neighbours
//   DeltaNet:  queries, keys, values, output gates, then (write strength, decay) for each value head
// and those of the MLP's alternate between gate and up.
//
// The compact copy of the LM head is a tiled matrix too, with half as many rows: of every 16 rows of the
// head, the first 8 are the low bytes of a group's elements, and the other 8 its high bytes.
#pragma once

#include <cstdint>

#include "kernel_constants.h"
#include "launch/gpu.h"

namespace nk::megakernel {

/// The rows of a weight tile, and so of a group.
inline constexpr int kGroupRows = 8;
inline constexpr int kTileBytes = kGroupRows * kPanelRowBytes;

/// Where and how a kernel runs. `element` is the type of weights and of 16-bit activations.
struct Target {
  Gpu& gpu;
  Element element;
};

/// An RMS norm over `size` values, not counting padding.
struct Norm {
  int size;
  float epsilon;
};

struct AttentionShape {
  int query_heads, kv_heads, head_size;
  /// Rows of the cache, which is [2, kv_heads, context, head_size + kRowPadding] for each layer.
  int context;
  /// Of queries and keys. A size of 0 means none.
  Norm norm;
  float scale;
  bool gated;

  NK_ANYWHERE int width() const { return query_heads * head_size; }
  NK_ANYWHERE int gate_row() const { return (query_heads + 2 * kv_heads) * head_size; }
  NK_ANYWHERE int rows() const { return gate_row() + (gated ? width() : 0); }
  NK_ANYWHERE int64_t head_stride() const { return int64_t{context} * (head_size + kRowPadding); }
};

/// A layer's state is float32: [channels, 4] past inputs of the convolution, oldest first and the last
/// unused, then [value_heads, value, key]. Its constants are [channels, 4] taps, then [value_heads, 4], of
/// which the first two are the decay's rate and bias.
struct DeltaShape {
  int key_heads, value_heads;
  /// Of a head's output. Queries are not scaled, and the epsilon allows for that.
  Norm norm;

  NK_ANYWHERE int width() const { return value_heads * kDeltaHeadSize; }
  NK_ANYWHERE int value_row() const { return 2 * key_heads * kDeltaHeadSize; }
  NK_ANYWHERE int channels() const { return value_row() + width(); }
  NK_ANYWHERE int strength_row() const { return channels() + width(); }
  NK_ANYWHERE int rows() const { return (strength_row() + 2 * value_heads + 7) / 8 * 8; }
  NK_ANYWHERE int state_floats() const { return channels() * 4 + width() * kDeltaHeadSize; }
};

struct ModelShape {
  int layers, hidden, mlp, vocabulary;
  Norm norm;
  AttentionShape attention;
  DeltaShape delta;
  bool is_delta[kMaxLayers];
  /// Whether this is a multi-token prediction head. Its input at position p is the model's token at p + 1,
  /// joined with the model's hidden state at p.
  bool is_predictor;
};

/// A row of the LM head is `scale` times its row in the compact copy plus an error no longer than `radius`.
struct alignas(8) RowBound {
  float scale, radius;
};

struct Sampling {
  /// 0 takes the likeliest token.
  float temperature;
  /// 0 and 1 keep every token.
  int top_k;
  float top_p;
  float repetition_penalty;
  uint64_t seed;
  /// Padded with -1.
  int stop_tokens[kMaxStopTokens];

  /// Whether a draw is from only the likeliest tokens. If not, the head adds its noise to the logits.
  NK_ANYWHERE bool truncates() const { return temperature > 0 && (top_k > 0 || top_p < 1); }
};

/// With a draft, a step takes `kVerifyTokens` tokens, and the launch ends at the first result that differs
/// from the draft. The results, and the state after the last, are those of plain steps, bit for bit.
struct DecodeArguments {
  ModelShape shape;
  Sampling sampling;
  /// The layers' matrices in the order of their use.
  const char* weights;
  const char* head;
  /// A compact copy of the head's last `screened_rows`, and a bound for every row.
  const char* compact_head;
  const RowBound* bounds;
  int screened_rows;
  const char* embedding;
  /// The rotary frequencies, then the norms and DeltaNet constants in the order of their use.
  const float* constants;
  float* state;
  char* cache;
  uint32_t* scratch;
  /// A row for each token of the last step, after the repetition penalty and with any noise. Screened ones
  /// that cannot be chosen are only upper bounds.
  float* logits;
  /// Unless null, gets a row for each token: its residual stream times the last norm's weights. A predictor
  /// starts each step from the first row, and leaves its own there.
  float* hidden;
  /// Nonzero for tokens that the repetition penalty applies to.
  uint8_t* seen;
  /// Host memory. The host may set word 0 to `kAbort` or `kPause`. Result i goes to word i + 1: a token,
  /// `kAborted` or `kNotFinite`.
  volatile int* mailbox;
  int position, steps;
  bool verifies;
  /// The token at `position`, and then any draft.
  int tokens[1 + kMaxDraft];
};

/// The bytes that decoding uses of its arguments.
struct DecodeSizes {
  int64_t weights, constants, state, cache, scratch;
  /// Whether shared memory has room for the inputs of one token, and for those of `kVerifyTokens`.
  bool can_decode, can_verify;
};

/// A row-major matrix whose rows are `stride` elements apart.
struct Matrix {
  void* data;
  int rows, columns;
  int64_t stride;
};

/// What a matrix product does with its result.
enum class Epilogue { kStore, kAddToFloat, kSwiGlu };

DecodeSizes decode_sizes(const DeviceTraits& device, const ModelShape& shape);
void decode(Target target, const DecodeArguments& arguments);

/// Writes source[r][c] to row `rows[first_row + r]` and column `columns[c]` of tiled `weights`. A null map
/// changes nothing, and a negative place is skipped.
void pack(Target target, Matrix weights, Matrix source, Element source_element, const int* rows,
          int first_row, const int* columns);
/// Makes the compact copy of tiled `weights`, and the bounds of their rows.
void compact(Target target, void* copy, RowBound* bounds, Matrix weights);
void embed(Target target, Matrix out, Matrix embedding, const int* tokens);
void normalize(Target target, Matrix out, const float* x, const float* weight, Norm norm);
/// Multiplies `x` by the transpose of tiled `weights`.
void project(Target target, Matrix out, Matrix x, Matrix weights, Epilogue epilogue);
/// Norms and rotates queries in place, and writes keys and values to the cache from `position` on.
void prepare_attention(Target target, Matrix projected, void* cache, const float* norms,
                       const float* frequencies, AttentionShape shape, int position);
void gate_attention(Target target, Matrix mixed, Matrix projected, AttentionShape shape);
int64_t delta_scratch_bytes(DeltaShape shape, int tokens);
/// All of a DeltaNet layer between its two projections.
void mix_delta(Target target, Matrix mixed, Matrix projected, float* state, const float* constants,
               const float* norm, void* scratch, DeltaShape shape);

}  // namespace nk::megakernel
