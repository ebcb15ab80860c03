// The ops of builtin:megakernel. Their signatures in TypeScript settle dtypes, layouts and the sizes that
// tensors share; what depends on the model's shape is checked here. The addresses in a stage table cannot be.
#include <algorithm>

#include "model_json.h"
#include "op.h"

namespace nk::builtin {

using namespace megakernel;

namespace {

const ModelShape& shapeOf(Device& device, Text text) { return parseModelShape(device.runtime.env, text); }

template <class T>
T* dataOf(Tensor tensor, int64_t bytesNeeded = 0) {
  if (tensor.bytes() < bytesNeeded) {
    throw Failure("INVALID_ARGUMENT", "A tensor has " + std::to_string(tensor.bytes()) +
                                          " bytes, and needs " + std::to_string(bytesNeeded) + ".");
  }
  return reinterpret_cast<T*>(tensor.data());
}

// The ops that only answer a question take a tensor to say which GPU it is about.

bool hasBFloat16(Device& device, Tensor) { return gpuOf(device)->traits.architecture.has_bfloat16(); }

int64_t scratchBytes(Device& device, Tensor, Text text, int tokens) {
  return scratch_bytes(gpuOf(device)->traits, shapeOf(device, text), tokens);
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

// `tokensText` is a JSON list: one token, or with a draft `kVerifyTokens` for each step. A
// `predictedVocabulary` other than 0 runs the multi-token prediction head.
void decodeOp(Device& device, OptionalTensor mailbox, Tensor logits, Tensor seen, Tensor scratch,
              OptionalTensor hidden, Tensor table, Tensor pages, OptionalTensor compactHead,
              OptionalTensor bounds, OptionalTensor chosenToken, Text shapeText, Text samplingText,
              Text tokensText, int slot, int position, int steps, int predictedVocabulary) {
  const ModelShape& model = shapeOf(device, shapeText);
  const ModelShape shape = predictedVocabulary ? predictorOf(model, predictedVocabulary) : model;
  Sampling sampling = parseSampling(device.runtime.env, samplingText);
  if (sampling.top_k >= shape.vocabulary) sampling.top_k = 0;
  const std::vector<int> tokens = parseTokens(device.runtime.env, tokensText);
  const auto gpu = gpuOf(device);
  const bool verifies = tokens.size() != 1;
  const int width = verifies ? kVerifyTokens : 1;
  const int64_t results = int64_t{steps} * width, scratchBytes = scratch_bytes(gpu->traits, shape, width);
  requireFit(scratchBytes >= 0 && slot >= 0 && position >= 0 && steps > 0);
  requireFit(!verifies || (int64_t(tokens.size()) == results && results <= 1 + kMaxDraft));
  requireFit(!shape.is_predictor || (hidden && !verifies));
  for (int token : tokens) requireFit(token >= 0 && token < model.vocabulary);
  const int64_t rows = ceil_div(model.vocabulary, kGroupRows) * kGroupRows;
  const int64_t screenedRows = compactHead ? compactHead->shape[0] : 0;
  if (compactHead) {
    requireFit(bounds && compactHead->shape[1] == shape.hidden && screenedRows <= rows &&
               screenedRows % kCompactRows == 0);
    requireFit(!shape.is_predictor && !shape.is_quantized && (!sampling.truncates() || sampling.top_k > 0));
  }
  const int64_t hiddenBytes = (shape.is_predictor ? 1 : results) * shape.hidden * 4;
  DecodeArguments arguments{.shape = shape,
                            .sampling = sampling,
                            .table = dataOf<StageEntry>(table, shape.table_entries() * sizeof(StageEntry)),
                            .pages = dataOf<int>(pages, ceil_div<int64_t>(position + results, kPageSize) * 4),
                            .slot = slot,
                            .compact_head = builtin::dataOf<char>(compactHead),
                            .bounds = builtin::dataOf<RowBound>(bounds),
                            .screened_rows = int(screenedRows),
                            .scratch = dataOf<uint32_t>(scratch, scratchBytes),
                            .logits = dataOf<float>(logits, width * rows * 4),
                            .hidden = hidden ? dataOf<float>(*hidden, hiddenBytes) : nullptr,
                            .seen = dataOf<uint8_t>(seen, rows),
                            .mailbox = mailbox ? dataOf<int>(*mailbox, (results + 1) * 4) : nullptr,
                            .chosen_token = builtin::dataOf<int>(chosenToken),
                            .position = position,
                            .steps = steps,
                            .verifies = verifies};
  std::copy(tokens.begin(), tokens.end(), arguments.tokens);
  decode(*gpu, arguments);
  // Windows' driver holds launches back until the stream is queried, and the host is about to watch only the
  // mailbox.
  if (mailbox) driver.cuStreamQuery(device.stream().handle);
}

void compactOp(Device& device, Tensor copy, Tensor bounds, Tensor weights) {
  const int64_t rows = weights.shape[0], columns = weights.shape[1];
  requireFit(rows > 0 && std::max(rows, columns) <= INT32_MAX && columns % kChunkColumns == 0);
  requireFit(copy.shape[0] == ceil_div<int64_t>(rows, kCompactRows) * kCompactRows);
  compact(*gpuOf(device), weights.dtype.code == kDLBfloat ? Element::kBFloat16 : Element::kFloat16,
          {dataOf<uint16_t>(copy), dataOf<RowBound>(bounds), weights.data(), int(rows), int(columns)});
}

}  // namespace

void defineMegakernel(Exports& ops) {
  define(ops, "llm_has_bfloat16", hasBFloat16);
  define(ops, "llm_scratch_bytes", scratchBytes);
  define(ops, "llm_decode", decodeOp);
  define(ops, "llm_compact", compactOp);
}

}  // namespace nk::builtin
