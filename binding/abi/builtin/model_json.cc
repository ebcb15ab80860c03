#include "model_json.h"

namespace nk::builtin {

using namespace megakernel;

namespace {

// A JSON value that converts to whatever it is assigned to.
struct Json {
  Napi::Value value;

  static Json parse(Napi::Env env, const std::string& text) {
    auto json = env.Global().Get("JSON").As<Napi::Object>();
    return {json.Get("parse").As<Napi::Function>().Call({Napi::String::New(env, text)})};
  }

  Json operator[](const char* name) const { return {value.As<Napi::Object>().Get(name)}; }
  operator int() const { return value.As<Napi::Number>().Int32Value(); }
  operator uint64_t() const { return value.As<Napi::Number>().Int64Value(); }
  operator float() const { return value.As<Napi::Number>().FloatValue(); }
  operator bool() const { return value.As<Napi::Boolean>(); }
  Norm norm() const { return {(*this)["size"], (*this)["epsilon"]}; }

  template <class Item>
  std::vector<Item> list() const {
    auto array = value.As<Napi::Array>();
    std::vector<Item> items;
    for (uint32_t i = 0, length = array.Length(); i < length; ++i) items.push_back(Json{array.Get(i)});
    return items;
  }
};

ModelShape shapeFrom(const Json& model) {
  const Json attention = model["attention"], delta = model["delta"], mixture = model["mixture"];
  const std::vector<bool> isDelta = model["isDelta"].list<bool>();
  ModelShape shape{int(isDelta.size()),
                   model["hidden"],
                   model["mlp"],
                   model["vocabulary"],
                   model["norm"].norm(),
                   {attention["queryHeads"], attention["kvHeads"], attention["headSize"],
                    attention["norm"].norm(), attention["scale"], attention["gated"]},
                   {delta["keyHeads"], delta["valueHeads"], delta["norm"].norm()},
                   {mixture["experts"], mixture["active"], mixture["width"], mixture["hasShared"],
                    mixture["renormalizes"]},
                   bool(model["isBFloat16"]) ? Element::kBFloat16 : Element::kFloat16,
                   model["embeddingScale"],
                   model["usesGelu"],
                   model["hasBiases"],
                   model["isQuantized"],
                   model["normsResults"]};
  const auto divides = [](int divisor, int value) {
    return divisor > 0 && value > 0 && value % divisor == 0;
  };
  const int headSize = shape.attention.head_size;
  requireFit(shape.layers <= kMaxLayers && divides(kGroupRows, shape.hidden) &&
             divides(kGroupRows, shape.mlp));
  requireFit(shape.vocabulary > 0 && shape.vocabulary <= kMaxVocabulary);
  requireFit(divides(kGroupRows, headSize) && headSize <= kMaxHeadSize);
  requireFit(divides(shape.attention.kv_heads, shape.attention.query_heads));
  if (const MixtureShape& experts = shape.mixture; experts.experts != 0) {
    requireFit(shape.is_quantized && experts.experts <= kMaxExperts &&
               divides(kExpertColumns, experts.width));
    requireFit(experts.active > 0 && experts.active <= experts.experts && experts.active < kWarpSize);
    requireFit(shape.mlp == experts.chosen() * experts.width);
  }
  for (int layer = 0; layer < shape.layers; ++layer) {
    shape.is_delta[layer] = isDelta[layer];
    requireFit(!isDelta[layer] || divides(shape.delta.key_heads, shape.delta.value_heads));
  }
  return shape;
}

// Parses a text only if it differs from the last. A generation's launches all pass the same shape and the
// same sampling settings.
template <auto Convert>
const auto& parseCached(Napi::Env env, const std::string& text) {
  thread_local std::string lastText;
  thread_local decltype(Convert(Json{})) last;
  if (lastText.empty() || text != lastText) {
    last = Convert(Json::parse(env, text));
    lastText = text;
  }
  return last;
}

Sampling samplingFrom(const Json& json) {
  Sampling sampling{json["temperature"], json["topK"], json["topP"], json["repetitionPenalty"], json["seed"]};
  const std::vector<int> stops = json["stopTokens"].list<int>();
  requireFit(stops.size() <= kMaxStopTokens);
  for (size_t i = 0; i < kMaxStopTokens; ++i) sampling.stop_tokens[i] = i < stops.size() ? stops[i] : -1;
  return sampling;
}

}  // namespace

const ModelShape& parseModelShape(Napi::Env env, const std::string& text) {
  return parseCached<shapeFrom>(env, text);
}

Sampling parseSampling(Napi::Env env, const std::string& text) {
  return parseCached<samplingFrom>(env, text);
}

std::vector<int> parseTokens(Napi::Env env, const std::string& text) {
  return Json::parse(env, text).list<int>();
}

}  // namespace nk::builtin
