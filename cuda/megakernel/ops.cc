// The tvm-ffi functions of `builtin:megakernel`. lib/llm/ops.ts has their signatures, which settle dtypes,
// layouts and the sizes that tensors share; what depends on the model's shape is checked here.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/extra/json.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <string>

#include "megakernel.h"

namespace nk::megakernel {
namespace {

namespace json = tvm::ffi::json;
using tvm::ffi::Optional;
using tvm::ffi::String;
using tvm::ffi::TensorView;

#define NK_REQUIRE(condition) \
  TVM_FFI_CHECK(condition, ValueError) << "The arguments do not fit the model's shape."

void check(cudaError_t error) {
  TVM_FFI_CHECK(error == cudaSuccess, RuntimeError) << cudaGetErrorString(error);
}

Element element_of(TensorView tensor) {
  if (tensor.dtype().code == kDLBfloat) return Element::kBFloat16;
  return tensor.dtype().bits == 16 ? Element::kFloat16 : Element::kFloat32;
}

Target target_of(TensorView tensor) {
  return {element_of(tensor),
          static_cast<cudaStream_t>(TVMFFIEnvGetStream(kDLCUDA, tensor.device().device_id))};
}

template <typename Value>
Value* data_of(TensorView tensor, int64_t bytes_needed = 0) {
  int64_t bytes = tensor.dtype().bits / 8;
  for (int axis = 0; axis < tensor.ndim(); ++axis) bytes *= tensor.size(axis);
  TVM_FFI_CHECK(bytes >= bytes_needed, ValueError)
      << "A tensor has " << bytes << " bytes, and needs " << bytes_needed;
  return static_cast<Value*>(tensor.data_ptr());
}

Matrix matrix_of(TensorView tensor) {
  NK_REQUIRE(tensor.size(0) > 0 && std::max(tensor.size(0), tensor.size(1)) <= INT32_MAX);
  return {tensor.data_ptr(), int(tensor.size(0)), int(tensor.size(1)), tensor.size(1)};
}

Matrix tiled_matrix_of(TensorView tensor) {
  NK_REQUIRE(tensor.size(0) % 8 == 0 && tensor.size(1) % 64 == 0 && tensor.size(1) > 0);
  return matrix_of(tensor);
}

/// A JSON object whose fields convert to whatever they are assigned to.
struct Fields {
  json::Value value;

  Fields operator[](const char* name) const { return {value.cast<json::Object>().at(String(name))}; }
  operator int() const { return value.cast<int>(); }
  operator float() const { return value.cast<double>(); }
  operator bool() const { return value.cast<bool>(); }
  Norm norm() const { return {(*this)["size"], (*this)["epsilon"]}; }
};

ModelShape parse_shape(const String& text) {
  const Fields model{json::Parse(text)}, attention = model["attention"], delta = model["delta"];
  const auto is_delta = model["isDelta"].value.cast<json::Array>();
  ModelShape shape{int(is_delta.size()),
                   model["hidden"],
                   model["mlp"],
                   model["vocabulary"],
                   model["norm"].norm(),
                   {attention["queryHeads"], attention["kvHeads"], attention["headSize"],
                    attention["context"], attention["norm"].norm(), attention["scale"], attention["gated"]},
                   {delta["keyHeads"], delta["valueHeads"], delta["norm"].norm()},
                   {},
                   false};
  const auto divides = [](int divisor, int value) {
    return divisor > 0 && value > 0 && value % divisor == 0;
  };
  const int head_size = shape.attention.head_size;
  NK_REQUIRE(shape.layers <= kMaxLayers && divides(64, shape.hidden) && divides(64, shape.mlp));
  NK_REQUIRE(shape.vocabulary > 0 && shape.vocabulary <= kMaxVocabulary);
  NK_REQUIRE(head_size == 64 || head_size == 128 || head_size == 256);
  NK_REQUIRE(divides(shape.attention.kv_heads, shape.attention.query_heads));
  for (int layer = 0; layer < shape.layers; ++layer) {
    shape.is_delta[layer] = is_delta[layer].cast<bool>();
    NK_REQUIRE(!shape.is_delta[layer] || divides(shape.delta.key_heads, shape.delta.value_heads));
  }
  return shape;
}

/// Every layer of a prefill passes the same text.
const ModelShape& shape_of(const String& text) {
  thread_local std::string parsed_text;
  thread_local ModelShape shape;
  if (parsed_text.empty() || text != parsed_text) {
    shape = parse_shape(text);
    parsed_text = text;
  }
  return shape;
}

Sampling parse_sampling(const String& text) {
  const Fields fields{json::Parse(text)};
  Sampling sampling{fields["temperature"],
                    fields["topK"],
                    fields["topP"],
                    fields["repetitionPenalty"],
                    uint64_t(fields["seed"].value.cast<int64_t>()),
                    {}};
  const auto stops = fields["stopTokens"].value.cast<json::Array>();
  NK_REQUIRE(stops.size() <= kMaxStopTokens);
  for (size_t i = 0; i < kMaxStopTokens; ++i)
    sampling.stop_tokens[i] = i < stops.size() ? stops[i].cast<int>() : -1;
  return sampling;
}

/// For a prefill of `tokens`, or with none for decoding; -1 if the model is too wide for this device.
int64_t scratch_bytes_op(TensorView, String shape, int tokens) {
  DecodeSizes sizes;
  const cudaError_t error = decode_sizes(shape_of(shape), &sizes);
  if (error == cudaErrorLaunchOutOfResources) return -1;
  check(error);
  return tokens > 0 ? delta_scratch_bytes(shape_of(shape).delta, tokens) : sizes.scratch;
}

bool can_verify_op(TensorView, String shape) {
  DecodeSizes sizes;
  check(decode_sizes(shape_of(shape), &sizes));
  return sizes.can_verify;
}

/// The one layer of a model's multi-token prediction head, which chooses among the first `vocabulary` tokens.
ModelShape predictor_of(ModelShape shape, int vocabulary) {
  NK_REQUIRE(vocabulary > 0 && vocabulary <= shape.vocabulary);
  shape.layers = 1;
  shape.is_delta[0] = false;
  shape.vocabulary = vocabulary;
  shape.is_predictor = true;
  return shape;
}

/// `tokens_text` is a JSON list: one token, or with a draft `kVerifyTokens` for each step. The workspace
/// ends with the compact head. A `predicted_vocabulary` other than 0 runs a
/// predictor.
void decode_op(TensorView mailbox, TensorView logits, TensorView seen, TensorView state, TensorView workspace,
               TensorView cache, TensorView scratch, Optional<TensorView> hidden, TensorView weights,
               TensorView head, TensorView bounds, TensorView embedding, TensorView constants,
               String shape_text, String sampling_text, String tokens_text, int position, int steps,
               int screened_rows, int predicted_vocabulary) {
  const ModelShape& model = shape_of(shape_text);
  const ModelShape shape = predicted_vocabulary ? predictor_of(model, predicted_vocabulary) : model;
  Sampling sampling = parse_sampling(sampling_text);
  if (sampling.top_k >= shape.vocabulary) sampling.top_k = 0;
  const auto tokens = json::Parse(tokens_text).cast<json::Array>();
  DecodeSizes sizes;
  check(decode_sizes(shape, &sizes));
  const bool verifies = tokens.size() != 1;
  const int64_t width = verifies ? kVerifyTokens : 1, results = steps * width;
  NK_REQUIRE(!verifies || (int64_t(tokens.size()) == results && results <= 1 + kMaxDraft));
  NK_REQUIRE(!shape.is_predictor || (hidden.has_value() && !verifies));
  NK_REQUIRE(position >= 0 && steps > 0 && position + results <= shape.attention.context);
  const int64_t rows = (model.vocabulary + 7) / 8 * 8, compact_bytes = int64_t{screened_rows} * shape.hidden;
  NK_REQUIRE(screened_rows >= 0 && screened_rows <= rows && screened_rows % kCompactRows == 0);
  NK_REQUIRE(screened_rows == 0 || (!shape.is_predictor && (!sampling.truncates() || sampling.top_k > 0)));
  NK_REQUIRE(workspace.size(0) % 16 == 0);
  const int64_t hidden_bytes = (shape.is_predictor ? 1 : results) * shape.hidden * 4;
  DecodeArguments arguments{shape,
                            sampling,
                            data_of<char>(weights, sizes.weights),
                            data_of<char>(head, rows * shape.hidden * 2),
                            data_of<char>(workspace, compact_bytes) + workspace.size(0) - compact_bytes,
                            data_of<RowBound>(bounds, rows * sizeof(RowBound)),
                            screened_rows,
                            data_of<char>(embedding, rows * shape.hidden * 2),
                            data_of<float>(constants, sizes.constants),
                            data_of<float>(state, sizes.state),

                            data_of<char>(cache, sizes.cache),
                            data_of<uint32_t>(scratch, sizes.scratch),
                            data_of<float>(logits, width * rows * 4),
                            hidden ? data_of<float>(hidden.value(), hidden_bytes) : nullptr,
                            data_of<uint8_t>(seen, rows),
                            data_of<int>(mailbox, (results + 1) * 4),
                            position,
                            steps,
                            verifies,
                            {}};
  for (size_t i = 0; i < tokens.size(); ++i) {
    const int token = arguments.tokens[i] = tokens[i].cast<int>();
    NK_REQUIRE(token >= 0 && token < model.vocabulary);
  }
  check(decode(target_of(weights), arguments));
}

void pack_op(TensorView weights, TensorView source, int first_row, Optional<TensorView> rows,
             Optional<TensorView> columns) {
  NK_REQUIRE(first_row >= 0);
  check(pack(target_of(weights), tiled_matrix_of(weights), matrix_of(source), element_of(source),
             rows ? data_of<int>(rows.value(), (first_row + source.size(0)) * 4) : nullptr, first_row,
             columns ? data_of<int>(columns.value()) : nullptr));
}

void compact_op(TensorView copy, TensorView bounds, TensorView weights) {
  NK_REQUIRE(weights.size(0) % kCompactRows == 0);
  check(
      compact(target_of(weights), data_of<void>(copy), data_of<RowBound>(bounds), tiled_matrix_of(weights)));
}

void embed_op(TensorView out, TensorView embedding, TensorView tokens) {
  check(embed(target_of(embedding), matrix_of(out), tiled_matrix_of(embedding), data_of<int>(tokens)));
}

void normalize_op(TensorView out, TensorView x, TensorView weight, String shape) {
  NK_REQUIRE(out.size(1) == shape_of(shape).hidden);
  check(normalize(target_of(out), matrix_of(out), data_of<float>(x), data_of<float>(weight),
                  shape_of(shape).norm));
}

template <Epilogue Kind>
void project_op(TensorView out, TensorView x, TensorView weights) {
  NK_REQUIRE(out.size(1) % (Kind == Epilogue::kStore ? 8 : 64) == 0);
  check(project(target_of(x), matrix_of(out), matrix_of(x), tiled_matrix_of(weights), Kind));
}

void prepare_attention_op(TensorView projected, TensorView cache, TensorView norms, TensorView frequencies,
                          String text, int position) {
  const AttentionShape& shape = shape_of(text).attention;
  NK_REQUIRE(projected.size(1) == shape.rows() && position >= 0 &&
             position + projected.size(0) <= shape.context);
  check(prepare_attention(target_of(cache), matrix_of(projected),
                          data_of<void>(cache, 4 * shape.kv_heads * shape.head_stride()),
                          data_of<float>(norms, 8 * shape.head_size),
                          data_of<float>(frequencies, 2 * shape.head_size), shape, position));
}

void gate_attention_op(TensorView mixed, TensorView projected, String text) {
  const AttentionShape& shape = shape_of(text).attention;
  NK_REQUIRE(shape.gated && mixed.size(1) == shape.width() && projected.size(1) == shape.rows());
  check(gate_attention(target_of(mixed), matrix_of(mixed), matrix_of(projected), shape));
}

void mix_delta_op(TensorView mixed, TensorView state, TensorView scratch, TensorView projected,
                  TensorView constants, TensorView norm, String text) {
  const DeltaShape& shape = shape_of(text).delta;
  NK_REQUIRE(shape.key_heads > 0 && mixed.size(1) == shape.width() && projected.size(1) == shape.rows());
  check(mix_delta(target_of(mixed), matrix_of(mixed), matrix_of(projected),
                  data_of<float>(state, 4 * shape.state_floats()),
                  data_of<float>(constants, 16 * (shape.channels() + shape.value_heads)),
                  data_of<float>(norm, 4 * kDeltaHeadSize),
                  data_of<void>(scratch, delta_scratch_bytes(shape, mixed.size(0))), shape));
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_has_bfloat16, [](TensorView) { return has_bfloat16(); });
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_scratch_bytes, scratch_bytes_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_can_verify, can_verify_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_decode, decode_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_pack, pack_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_compact, compact_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_embed, embed_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_normalize, normalize_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_project, project_op<Epilogue::kStore>);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_project_add, project_op<Epilogue::kAddToFloat>);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_project_swiglu, project_op<Epilogue::kSwiGlu>);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_prepare_attention, prepare_attention_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_gate_attention, gate_attention_op);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(llm_mix_delta, mix_delta_op);

}  // namespace nk::megakernel
