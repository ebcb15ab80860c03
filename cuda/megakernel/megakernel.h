// The host interface of the decode megakernel. It works in place on the general executor's weights, KV pages
// and recurrent slots, which it finds through a stage table (table.h). lib/runtime/native/kernel-constants.ts
// has the limits and codes that TypeScript uses too.
//
// The "compact" head is an int8 copy of the LM head (see decode/head.cuh). It is stored as a 16-bit matrix
// with half as many rows: of every 16 rows of the head, the first 8 are the low bytes of 8 stored rows, and
// the other 8 are their high bytes.
#pragma once

#include <cstdint>

#include "kernel_constants.h"
#include "launch/gpu.h"
#include "table.h"

namespace nk::megakernel {

/// The rows of a matrix are streamed and multiplied in "groups" of this many.
inline constexpr int kGroupRows = 8;
/// The keys in a page of the KV cache.
inline constexpr int kPageSize = 64;

/// The most experts in a mixture, and the number that their width is a multiple of.
inline constexpr int kMaxExperts = 256, kExpertColumns = 128;

/// An RMS norm over `size` values.
struct Norm {
  int size;
  float epsilon;
};

/// The rows of the input projection are the queries, the keys and then the values. If the layer is `gated`,
/// each head's query is followed by its output gate. A layer's KV cache is [pages, 2 (K, V), kv_heads,
/// kPageSize, head_size].
struct AttentionShape {
  int query_heads, kv_heads, head_size;
  /// The per-head norm of queries and keys (QK norm). A size of 0 means that the model has none.
  Norm norm;
  float scale;
  bool gated;

  NK_ANYWHERE int width() const { return query_heads * head_size; }
  NK_ANYWHERE int kv_width() const { return kv_heads * head_size; }
  NK_ANYWHERE int key_row() const { return width() << gated; }
};

/// A gated DeltaNet (linear attention) layer. The rows of its input projection are the queries, keys and
/// values (the convolution's "channels"), the output gates, the write strengths and the decays.
///
/// A sequence's slot is float32: the convolution's past inputs as [channels, 4], oldest first and the last
/// unused, then the recurrent state as [value_heads, value, key].
struct DeltaShape {
  int key_heads, value_heads;
  /// The norm of each head's output. The kernel does not scale the queries, and the epsilon is adjusted to
  /// compensate.
  Norm norm;

  NK_ANYWHERE int width() const { return value_heads * kDeltaHeadSize; }
  NK_ANYWHERE int value_row() const { return 2 * key_heads * kDeltaHeadSize; }
  NK_ANYWHERE int channels() const { return value_row() + width(); }
  NK_ANYWHERE int strength_row() const { return channels() + width(); }
  NK_ANYWHERE int slot_floats() const { return channels() * 4 + width() * kDeltaHeadSize; }
};

/// A mixture of experts in place of every MLP, unless `experts` is 0. Each of the gate, up and down matrices
/// has the rows of all experts, one after another. The `active` experts that a token chooses, and then any
/// shared one, act as one MLP of their total width.
struct MixtureShape {
  int experts, active, width;
  bool has_shared;
  /// Whether the router's softmax is over the chosen experts alone.
  bool renormalizes;

  NK_ANYWHERE int chosen() const { return active + has_shared; }
};

/// What all layers have in common. Whatever differs between them is in the stage table.
struct ModelShape {
  int layers, hidden, mlp, vocabulary;
  Norm norm;
  AttentionShape attention;
  DeltaShape delta;
  MixtureShape mixture;
  /// The type of plain weights, of biases and of the KV cache.
  Element element;
  float embedding_scale;
  /// Whether the MLP's activation is GELU, in its tanh form. Otherwise it is SiLU.
  bool uses_gelu;
  /// Whether any projection has a bias, and whether the model needs the kernel for quantised matrices.
  bool has_biases, is_quantized;
  /// Whether each block's result goes through a norm before it is added to the residual stream, as in Gemma.
  bool norms_results;
  bool is_delta[kMaxLayers];
  /// Whether this is a multi-token prediction (MTP) head, which the code calls a predictor. Its input at
  /// position p is the main model's token at p + 1, joined with the main model's hidden state at p.
  bool is_predictor;

  /// Four GEMVs, and any router's.
  NK_ANYWHERE int layer_stages() const { return 4 + (mixture.experts > 0); }
  /// Those of the layers, two before them for an MTP head's inputs, and one for the LM head.
  NK_ANYWHERE int table_entries() const { return 2 * is_predictor + layer_stages() * layers + 1; }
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
  const StageEntry* table;
  /// The sequence's pages of the KV cache, in order, and its slot of the recurrent state.
  const int* pages;
  int slot;
  /// The int8 copy of the LM head's last `screened_rows` rows, and their bounds.
  const char* compact_head;
  const RowBound* bounds;
  int screened_rows;
  uint32_t* scratch;
  /// A row of logits for each token of the last step, after the repetition penalty and any Gumbel noise. A
  /// token that the int8 head ruled out has only an upper bound of its logit.
  float* logits;
  /// Unless null, receives each token's hidden state: its residual stream times the final norm's weights. An
  /// MTP head reads its input from the first row at each step, and overwrites that row with its own.
  float* hidden;
  /// Nonzero for tokens that the repetition penalty applies to.
  uint8_t* seen;
  /// Host memory, or null. The host may set word 0 to `kAbort` or `kPause`. Result i goes to word i + 1: a
  /// token, `kAborted` or `kNotFinite`.
  volatile int* mailbox;
  /// Unless null, device memory that holds the token at `position`, in place of `tokens[0]`.
  const int* chosen_token;
  int position, steps;
  bool verifies;
  /// The token at `position`, followed by any draft tokens.
  int tokens[1 + kMaxDraft];
};

/// The size of `DecodeArguments::scratch` for steps of this many tokens, or -1 if the kernel cannot run
/// such steps on this GPU.
int64_t scratch_bytes(const DeviceTraits& device, const ModelShape& shape, int tokens);
void decode(Gpu& gpu, const DecodeArguments& arguments);

struct CompactArguments {
  uint16_t* copy;
  RowBound* bounds;
  const void* weights;
  int rows, columns;
};

NK_DECLARE_KERNEL(compact_head, CompactArguments)

/// Quantizes rows of the LM head to int8, and writes each row's scale and error bound. The last row is
/// repeated up to a multiple of `kCompactRows`.
inline void compact(Gpu& gpu, Element element, const CompactArguments& arguments) {
  gpu.launch(kernels::compact_head, {element},
             {{ceil_div<int>(arguments.rows, kCompactRows)}, kGroupRows * kWarpSize}, arguments);
}

}  // namespace nk::megakernel
