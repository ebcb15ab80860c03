// The ops of builtin:megakernel. Their signatures in TypeScript settle dtypes, layouts and the sizes that
// tensors share; what depends on the model's shape is checked here.
#include <algorithm>

#include "model_json.h"
#include "op.h"

namespace nk::builtin {

using namespace megakernel;

namespace {

Element elementOf(Tensor tensor) {
  if (tensor.dtype.code == kDLBfloat) return Element::kBFloat16;
  return tensor.dtype.bits == 16 ? Element::kFloat16 : Element::kFloat32;
}

Target targetOf(Device& device, Tensor tensor) { return {*gpuOf(device), elementOf(tensor)}; }

const ModelShape& shapeOf(Device& device, Text text) { return parseModelShape(device.runtime.env, text); }

template <class T>
T* dataOf(Tensor tensor, int64_t bytesNeeded = 0) {
  if (tensor.bytes() < bytesNeeded) {
    throw Failure("INVALID_ARGUMENT", "A tensor has " + std::to_string(tensor.bytes()) +
                                          " bytes, and needs " + std::to_string(bytesNeeded) + ".");
  }
  return reinterpret_cast<T*>(tensor.data());
}

Matrix matrixOf(Tensor tensor) {
  const int64_t rows = tensor.shape[0], columns = tensor.shape[1];
  requireFit(rows > 0 && std::max(rows, columns) <= INT32_MAX);
  return {tensor.data(), int(rows), int(columns), columns};
}

Matrix tiledMatrixOf(Tensor tensor) {
  requireFit(tensor.shape[0] % kGroupRows == 0 && tensor.shape[1] % kPanelColumns == 0 &&
             tensor.shape[1] > 0);
  return matrixOf(tensor);
}

// The ops that only answer a question take a tensor to say which GPU it is about.

bool hasBFloat16(Device& device, Tensor) { return gpuOf(device)->traits.architecture.has_bfloat16(); }

// For a prefill of `tokens`, or with none for decoding; -1 if the model is too wide for this GPU.
int64_t scratchBytes(Device& device, Tensor, Text text, int tokens) {
  const ModelShape& shape = shapeOf(device, text);
  const DecodeSizes sizes = decode_sizes(gpuOf(device)->traits, shape);
  if (!sizes.can_decode) return -1;
  return tokens > 0 ? delta_scratch_bytes(shape.delta, tokens) : sizes.scratch;
}

bool canVerify(Device& device, Tensor, Text text) {
  return decode_sizes(gpuOf(device)->traits, shapeOf(device, text)).can_verify;
}

// The one layer of a model's multi-token prediction head, which chooses among the first `vocabulary` tokens.
ModelShape predictorOf(ModelShape shape, int vocabulary) {
  requireFit(vocabulary > 0 && vocabulary <= shape.vocabulary);
  shape.layers = 1;
  shape.is_delta[0] = false;
  shape.vocabulary = vocabulary;
  shape.is_predictor = true;
  return shape;
}

// `tokensText` is a JSON list: one token, or with a draft `kVerifyTokens` for each step. The workspace ends
// with the compact head. A `predictedVocabulary` other than 0 runs the multi-token prediction head.
void decodeOp(Device& device, Tensor mailbox, Tensor logits, Tensor seen, Tensor state, Tensor workspace,
              Tensor cache, Tensor scratch, OptionalTensor hidden, Tensor weights, Tensor head, Tensor bounds,
              Tensor embedding, Tensor constants, Text shapeText, Text samplingText, Text tokensText,
              int position, int steps, int screenedRows, int predictedVocabulary) {
  const ModelShape& model = shapeOf(device, shapeText);
  const ModelShape shape = predictedVocabulary ? predictorOf(model, predictedVocabulary) : model;
  Sampling sampling = parseSampling(device.runtime.env, samplingText);
  if (sampling.top_k >= shape.vocabulary) sampling.top_k = 0;
  const std::vector<int> tokens = parseTokens(device.runtime.env, tokensText);
  const Target target = targetOf(device, weights);
  const DecodeSizes sizes = decode_sizes(target.gpu.traits, shape);
  const bool verifies = tokens.size() != 1;
  const int64_t width = verifies ? kVerifyTokens : 1, results = steps * width;
  requireFit(verifies ? sizes.can_verify : sizes.can_decode);
  requireFit(!verifies || (int64_t(tokens.size()) == results && results <= 1 + kMaxDraft));
  requireFit(!shape.is_predictor || (hidden && !verifies));
  requireFit(position >= 0 && steps > 0 && position + results <= shape.attention.context);
  for (int token : tokens) requireFit(token >= 0 && token < model.vocabulary);
  const int64_t rows = ceil_div(model.vocabulary, kGroupRows) * kGroupRows;
  const int64_t compactBytes = int64_t{screenedRows} * shape.hidden;
  requireFit(screenedRows >= 0 && screenedRows <= rows && screenedRows % kCompactRows == 0);
  requireFit(screenedRows == 0 || (!shape.is_predictor && (!sampling.truncates() || sampling.top_k > 0)));
  requireFit(workspace.bytes() % 16 == 0);
  const int64_t hiddenBytes = (shape.is_predictor ? 1 : results) * shape.hidden * 4;
  DecodeArguments arguments{
      .shape = shape,
      .sampling = sampling,
      .weights = dataOf<char>(weights, sizes.weights),
      .head = dataOf<char>(head, rows * shape.hidden * 2),
      .compact_head = dataOf<char>(workspace, compactBytes) + workspace.bytes() - compactBytes,
      .bounds = dataOf<RowBound>(bounds, rows * sizeof(RowBound)),
      .screened_rows = screenedRows,
      .embedding = dataOf<char>(embedding, rows * shape.hidden * 2),
      .constants = dataOf<float>(constants, sizes.constants),
      .state = dataOf<float>(state, sizes.state),
      .cache = dataOf<char>(cache, sizes.cache),
      .scratch = dataOf<uint32_t>(scratch, sizes.scratch),
      .logits = dataOf<float>(logits, width * rows * 4),
      .hidden = hidden ? dataOf<float>(*hidden, hiddenBytes) : nullptr,
      .seen = dataOf<uint8_t>(seen, rows),
      .mailbox = dataOf<int>(mailbox, (results + 1) * 4),
      .position = position,
      .steps = steps,
      .verifies = verifies};
  std::copy(tokens.begin(), tokens.end(), arguments.tokens);
  decode(target, arguments);
}

void packOp(Device& device, Tensor weights, Tensor source, int firstRow, OptionalTensor rows,
            OptionalTensor columns) {
  requireFit(firstRow >= 0);
  pack(targetOf(device, weights), tiledMatrixOf(weights), matrixOf(source), elementOf(source),
       rows ? dataOf<int>(*rows, (firstRow + source.shape[0]) * 4) : nullptr, firstRow,
       columns ? dataOf<int>(*columns) : nullptr);
}

void compactOp(Device& device, Tensor copy, Tensor bounds, Tensor weights) {
  requireFit(weights.shape[0] % kCompactRows == 0);
  compact(targetOf(device, weights), copy.data(), dataOf<RowBound>(bounds), tiledMatrixOf(weights));
}

void embedOp(Device& device, Tensor out, Tensor embedding, Tensor tokens) {
  embed(targetOf(device, embedding), matrixOf(out), tiledMatrixOf(embedding), dataOf<int>(tokens));
}

void normalizeOp(Device& device, Tensor out, Tensor x, Tensor weight, Text text) {
  const ModelShape& shape = shapeOf(device, text);
  requireFit(out.shape[1] == shape.hidden);
  normalize(targetOf(device, out), matrixOf(out), dataOf<float>(x), dataOf<float>(weight), shape.norm);
}

template <Epilogue Kind>
void projectOp(Device& device, Tensor out, Tensor x, Tensor weights) {
  requireFit(out.shape[1] % (Kind == Epilogue::kStore ? 8 : 64) == 0);
  project(targetOf(device, x), matrixOf(out), matrixOf(x), tiledMatrixOf(weights), Kind);
}

void prepareAttentionOp(Device& device, Tensor projected, Tensor cache, Tensor norms, Tensor frequencies,
                        Text text, int position) {
  const AttentionShape& shape = shapeOf(device, text).attention;
  requireFit(projected.shape[1] == shape.rows() && position >= 0 &&
             position + projected.shape[0] <= shape.context);
  prepare_attention(targetOf(device, cache), matrixOf(projected),
                    dataOf<void>(cache, 4 * shape.kv_heads * shape.head_stride()),
                    dataOf<float>(norms, 8 * shape.head_size),
                    dataOf<float>(frequencies, 2 * shape.head_size), shape, position);
}

void gateAttentionOp(Device& device, Tensor mixed, Tensor projected, Text text) {
  const AttentionShape& shape = shapeOf(device, text).attention;
  requireFit(shape.gated && mixed.shape[1] == shape.width() && projected.shape[1] == shape.rows());
  gate_attention(targetOf(device, mixed), matrixOf(mixed), matrixOf(projected), shape);
}

void mixDeltaOp(Device& device, Tensor mixed, Tensor state, Tensor scratch, Tensor projected,
                Tensor constants, Tensor norm, Text text) {
  const DeltaShape& shape = shapeOf(device, text).delta;
  requireFit(shape.key_heads > 0 && mixed.shape[1] == shape.width() && projected.shape[1] == shape.rows());
  mix_delta(targetOf(device, mixed), matrixOf(mixed), matrixOf(projected),
            dataOf<float>(state, 4 * shape.state_floats()),
            dataOf<float>(constants, 16 * (shape.channels() + shape.value_heads)),
            dataOf<float>(norm, 4 * kDeltaHeadSize),
            dataOf<void>(scratch, delta_scratch_bytes(shape, mixed.shape[0])), shape);
}

}  // namespace

void defineMegakernel(Exports& ops) {
  define(ops, "llm_has_bfloat16", hasBFloat16);
  define(ops, "llm_scratch_bytes", scratchBytes);
  define(ops, "llm_can_verify", canVerify);
  define(ops, "llm_decode", decodeOp);
  define(ops, "llm_pack", packOp);
  define(ops, "llm_compact", compactOp);
  define(ops, "llm_embed", embedOp);
  define(ops, "llm_normalize", normalizeOp);
  define(ops, "llm_project", projectOp<Epilogue::kStore>);
  define(ops, "llm_project_add", projectOp<Epilogue::kAddToFloat>);
  define(ops, "llm_project_swiglu", projectOp<Epilogue::kSwiGlu>);
  define(ops, "llm_prepare_attention", prepareAttentionOp);
  define(ops, "llm_gate_attention", gateAttentionOp);
  define(ops, "llm_mix_delta", mixDeltaOp);
}

}  // namespace nk::builtin
