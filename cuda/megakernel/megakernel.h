// The host interface of the language-model kernels. lib/llm/checkpoint/layout.ts lays the model out in memory
// to match, and lib/runtime/native/kernel-constants.ts has the limits and codes that both sides use.
//
// A weight matrix is stored in tiles of 8 rows by 64 columns, swizzled as in primitives/hardware.h. A "group"
// is 8 rows, and its tiles are contiguous. So a plain copy to shared memory leaves weights ready for the
// tensor cores, and decode and prefill share one copy of them. Sizes are padded with zeros: widths to a
// multiple of 64, attention heads to 64, 128 or 256, and DeltaNet heads to 128.
//
// The rows of a layer's first projection are
//   attention: queries, keys, values, then gates if it has them; rotary pairs are neighbours
//   DeltaNet:  queries, keys, values, output gates, then (write strength, decay) for each value head
// and the rows of the MLP's first projection alternate between gate and up.
//
// The "compact" head is an int8 copy of the LM head (see decode/head.cuh). It is stored as a tiled 16-bit
// matrix with half as many rows: of every 16 rows of the head, the first 8 are the low bytes of a group's
// elements, and the other 8 are the high bytes.
#pragma once

#include <cstdint>

#include "kernel_constants.h"
#include "launch/gpu.h"

namespace nk::megakernel {

/// The number of rows in a weight tile, and so in a group.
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
  /// The number of positions in the KV cache. Each layer's cache has the shape [2, kv_heads, context,
  /// head_size + kRowPadding].
  int context;
  /// The per-head norm of queries and keys (QK norm). A size of 0 means that the model has none.
  Norm norm;
  float scale;
  bool gated;

  NK_ANYWHERE int width() const { return query_heads * head_size; }
  NK_ANYWHERE int gate_row() const { return (query_heads + 2 * kv_heads) * head_size; }
  NK_ANYWHERE int rows() const { return gate_row() + (gated ? width() : 0); }
  NK_ANYWHERE int64_t head_stride() const { return int64_t{context} * (head_size + kRowPadding); }
};

/// A gated DeltaNet (linear attention) layer. Its state is float32: the convolution's past inputs as
/// [channels, 4], oldest first and the last unused, then the recurrent state as [value_heads, value, key].
/// Its constants are the convolution's taps as [channels, 4], then [value_heads, 4], of which the first two
/// are the decay's rate and bias.
struct DeltaShape {
  int key_heads, value_heads;
  /// The norm of each head's output. The kernels do not scale the queries, and the epsilon is adjusted to
  /// compensate.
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
  /// Whether this is a multi-token prediction (MTP) head, which the code calls a predictor. Its input at
  /// position p is the main model's token at p + 1, joined with the main model's hidden state at p.
  bool is_predictor;
};

/// The quantization of one row of the int8 LM head: the exact row is `scale` * (int8 row + error), and the
/// error's L2 norm is at most `radius`.
struct alignas(8) RowBound {
  float scale, radius;
};

struct Sampling {
  /// 0 means greedy decoding.
  float temperature;
  /// A `top_k` of 0 and a `top_p` of 1 keep every token.
  int top_k;
  float top_p;
  float repetition_penalty;
  uint64_t seed;
  /// Padded with -1.
  int stop_tokens[kMaxStopTokens];

  /// Whether top-k or top-p applies (decode/draw.cuh). If not, sampling is just the argmax of the logits with
  /// Gumbel noise, which the LM head adds.
  NK_ANYWHERE bool truncates() const { return temperature > 0 && (top_k > 0 || top_p < 1); }
};

/// For speculative decoding (`verifies`), a step takes `kVerifyTokens` tokens, and the launch ends at the
/// first result that differs from the draft. The results, and the state after the last one, are bit for bit
/// those of one-token steps.
struct DecodeArguments {
  ModelShape shape;
  Sampling sampling;
  /// The layers' matrices in the order of their use.
  const char* weights;
  const char* head;
  /// The int8 copy of the LM head's last `screened_rows` rows. `bounds` has an entry for every row of the
  /// head.
  const char* compact_head;
  const RowBound* bounds;
  int screened_rows;
  const char* embedding;
  /// The rotary frequencies, then the norms and DeltaNet constants in the order of their use.
  const float* constants;
  float* state;
  char* cache;
  uint32_t* scratch;
  /// A row of logits for each token of the last step, after the repetition penalty and any Gumbel noise. A
  /// token that the int8 head ruled out has only an upper bound of its logit.
  float* logits;
  /// Unless null, receives each token's hidden state: its residual stream times the final norm's weights. An
  /// MTP head reads its input from the first row at each step, and overwrites that row with its own.
  float* hidden;
  /// Nonzero for tokens that the repetition penalty applies to.
  uint8_t* seen;
  /// Host memory. The host may set word 0 to `kAbort` or `kPause`. Result i goes to word i + 1: a token,
  /// `kAborted` or `kNotFinite`.
  volatile int* mailbox;
  int position, steps;
  bool verifies;
  /// The token at `position`, followed by any draft tokens.
  int tokens[1 + kMaxDraft];
};

/// The size in bytes of each buffer in `DecodeArguments`.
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

/// What a GEMM does with its result.
enum class Epilogue { kStore, kAddToFloat, kSwiGlu };

DecodeSizes decode_sizes(const DeviceTraits& device, const ModelShape& shape);
void decode(Target target, const DecodeArguments& arguments);

/// Writes source[r][c] to row `rows[first_row + r]` and column `columns[c]` of tiled `weights`. A null `rows`
/// or `columns` is the identity, and a negative index drops the element.
void pack(Target target, Matrix weights, Matrix source, Element source_element, const int* rows,
          int first_row, const int* columns);
/// Quantizes tiled `weights` to the int8 `copy`, and writes each row's scale and error bound.
void compact(Target target, void* copy, RowBound* bounds, Matrix weights);
void embed(Target target, Matrix out, Matrix embedding, const int* tokens);
void normalize(Target target, Matrix out, const float* x, const float* weight, Norm norm);
/// Multiplies `x` by the transpose of tiled `weights`.
void project(Target target, Matrix out, Matrix x, Matrix weights, Epilogue epilogue);
/// Applies the QK norm and RoPE. Queries are updated in place, and keys and values are written to the KV
/// cache from `position` on.
void prepare_attention(Target target, Matrix projected, void* cache, const float* norms,
                       const float* frequencies, AttentionShape shape, int position);
void gate_attention(Target target, Matrix mixed, Matrix projected, AttentionShape shape);
int64_t delta_scratch_bytes(DeltaShape shape, int tokens);
/// Runs everything in a DeltaNet layer between its input and output projections.
void mix_delta(Target target, Matrix mixed, Matrix projected, float* state, const float* constants,
               const float* norm, void* scratch, DeltaShape shape);

}  // namespace nk::megakernel
