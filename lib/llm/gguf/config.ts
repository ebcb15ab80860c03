/** What config.json and generation_config.json would hold for a GGUF file's model. */
import * as v from "valibot";
import { ARCHITECTURES, type Architecture } from "./architectures.js";
import { COUNT, REAL, SIZE, type Metadata } from "./metadata.js";
import { DEFAULT_ROPE_BASE, ropeParameters, type RopeFactors } from "./rope.js";
import type { StoredTensor } from "./stored.js";
import { readVocabulary } from "./tokenizer.js";

const LAYER_COUNT = v.pipe(SIZE, v.maxValue(1024));
const EXPERT_COUNT = v.pipe(SIZE, v.maxValue(1024));
/** llama.cpp tells Gemma 3 27B, whose attention has another scale, by its number of layers. */
const GEMMA_27B_LAYERS = 62;

/**
 * Keys that change no result. The vocabulary's size is the embedding's, M-RoPE's sections differ only for images, and
 * llama.cpp ignores the others, which earlier converters wrote.
 */
const HARMLESS_KEYS =
  /^(vocab_size|rope\.dimension_sections|rope\.scaling\.finetuned|use_parallel_residual|tensor_data_layout)$/;

/** The part of a config that the tensors' layout depends on. */
export interface Config extends Record<string, unknown> {
  num_hidden_layers: number;
  num_attention_heads: number;
  num_key_value_heads: number;
  head_dim: number;
  layer_types?: string[];
  num_experts?: number;
  mtp_num_hidden_layers?: number;
  linear_num_key_heads?: number;
  linear_num_value_heads?: number;
  linear_key_head_dim?: number;
  linear_value_head_dim?: number;
}

type Tensors = ReadonlyMap<string, StoredTensor>;

/** For each layer, whether it is of the usual kind. The file has a list, or the period with which the other kind comes. */
function layerPattern(given: boolean[] | number, layers: number): boolean[] {
  if (typeof given !== "number") return given.slice(0, layers);
  return Array.from({ length: layers }, (_, layer) => (layer + 1) % given !== 0);
}

const FLAGS = v.array(v.boolean());

function expertFields(keys: Metadata, tensors: Tensors) {
  const sharedWidth = tensors.get("blk.0.ffn_down_shexp.weight")?.shape[1];
  const width = tensors.get("blk.0.ffn_down_exps.weight")?.shape[2];
  // 1 is softmax.
  keys.expect("expert_gating_func", 1);
  return {
    num_experts: keys.require("expert_count", EXPERT_COUNT),
    num_experts_per_tok: keys.require("expert_used_count", SIZE),
    moe_intermediate_size: keys.get("expert_feed_forward_length", COUNT) || width,
    shared_expert_intermediate_size: keys.get("expert_shared_feed_forward_length", COUNT) || sharedWidth,
    // The converter does not record this, and llama.cpp always renormalises.
    norm_topk_prob: true,
  };
}

function deltaFields(keys: Metadata, layers: number) {
  const interval = keys.get("full_attention_interval", SIZE) ?? 4;
  const isDelta = layerPattern(keys.get("attention.recurrent_layers", FLAGS) ?? interval, layers);
  const keyHeads = keys.require("ssm.group_count", SIZE);
  const valueHeads = keys.require("ssm.time_step_rank", SIZE);
  const valueSize = keys.require("ssm.inner_size", SIZE) / valueHeads;
  if (valueHeads % keyHeads !== 0 || !Number.isInteger(valueSize))
    throw keys.invalid(
      `its DeltaNet has ${keyHeads} key heads, and ${valueHeads} value heads of ${valueSize}`,
    );
  return {
    layer_types: isDelta.map((delta) => (delta ? "linear_attention" : "full_attention")),
    linear_num_key_heads: keyHeads,
    linear_num_value_heads: valueHeads,
    linear_key_head_dim: keys.require("ssm.state_size", SIZE),
    linear_value_head_dim: valueSize,
    linear_conv_kernel_dim: keys.require("ssm.conv_kernel", SIZE),
  };
}

function gemmaFields(keys: Metadata, config: Config & { hidden_size: number }) {
  const layers = config.num_hidden_layers;
  const window = keys.get("attention.sliding_window", COUNT);
  const pattern = keys.get("attention.sliding_window_pattern", v.union([SIZE, FLAGS])) ?? 6;
  const localBase = keys.get("rope.freq_base_swa", REAL) ?? DEFAULT_ROPE_BASE;
  return {
    hidden_activation: "gelu_pytorch_tanh",
    sliding_window: window || undefined,
    layer_types: layerPattern(window ? pattern : 1, layers).map((slides) =>
      slides ? "sliding_attention" : "full_attention",
    ),
    query_pre_attn_scalar:
      layers === GEMMA_27B_LAYERS ? config.hidden_size / config.num_attention_heads : config.head_dim,
    final_logit_softcapping: keys.get("final_logit_softcapping", REAL) || null,
    rope_parameters: {
      full_attention: config.rope_parameters,
      sliding_attention: { rope_type: "default", rope_theta: localBase },
    },
  };
}

function commonFields(
  keys: Metadata,
  { modelType, delta }: Architecture,
  tensors: Tensors,
  factors: RopeFactors,
) {
  const embedding = tensors.get("token_embd.weight");
  if (!embedding) throw keys.invalid("it has no embedding matrix, so it is not a whole model");
  const hidden = keys.require("embedding_length", SIZE);
  const heads = keys.require("attention.head_count", SIZE);
  const headSize = keys.get("attention.key_length", SIZE) ?? Math.floor(hidden / heads);
  const positions = keys.require("context_length", SIZE);
  const predictors = (delta && keys.get("nextn_predict_layers", COUNT)) || 0;
  const has = (pattern: RegExp) => [...tensors.keys()].some((name) => pattern.test(name));
  keys.expect("attention.value_length", headSize);
  keys.expect("attention.causal", true);
  keys.expect("pooling_type", 0);

  let rope: object = ropeParameters(keys.section("rope"), factors, positions);
  if (delta || modelType === "phi3") {
    const rotated = keys.get("rope.dimension_count", SIZE) ?? headSize;
    rope = { ...rope, partial_rotary_factor: rotated / headSize };
  } else {
    keys.expect("rope.dimension_count", headSize);
  }
  return {
    model_type: modelType,
    vocab_size: embedding.shape[0],
    hidden_size: hidden,
    intermediate_size: keys.get("feed_forward_length", COUNT) || undefined,
    num_hidden_layers: keys.require("block_count", LAYER_COUNT) - predictors,
    mtp_num_hidden_layers: predictors || undefined,
    num_attention_heads: heads,
    num_key_value_heads: keys.get("attention.head_count_kv", SIZE) ?? heads,
    head_dim: headSize,
    max_position_embeddings: positions,
    rms_norm_eps: keys.require("attention.layer_norm_rms_epsilon", REAL),
    rope_parameters: rope,
    tie_word_embeddings: !tensors.has("output.weight"),
    // Qwen2's biases belong to the family, and its config does not mention them.
    attention_bias: (modelType !== "qwen2" && has(/\.attn_\w+\.bias$/)) || undefined,
    mlp_bias: has(/\.ffn_\w+\.bias$/) || undefined,
  };
}

export function architectureOf(metadata: Metadata): { keys: Metadata; architecture: Architecture } {
  const type = metadata.get("general.type", v.string()) ?? "model";
  if (type !== "model") throw metadata.unsupported(`the type "${type}"`, ["whole models"]);
  const name = metadata.require("general.architecture", v.string());
  const architecture = ARCHITECTURES.get(name);
  if (!architecture) throw metadata.unsupported(`the architecture "${name}"`, ARCHITECTURES.keys());
  return { keys: metadata.section(name), architecture };
}

export function configOf(metadata: Metadata, tensors: Tensors, factors: RopeFactors): Config {
  const { keys, architecture } = architectureOf(metadata);
  const { modelType } = architecture;
  const config = commonFields(keys, architecture, tensors, factors);
  const layers = config.num_hidden_layers;
  if (layers < 1) throw keys.invalid("it has no layers besides its MTP head");

  if (modelType.includes("moe")) Object.assign(config, expertFields(keys, tensors));
  else for (const key of ["expert_count", "expert_used_count"]) keys.expect(key, 0);
  if (architecture.delta) Object.assign(config, deltaFields(keys, layers));
  if (modelType === "gemma3_text") Object.assign(config, gemmaFields(keys, config));
  if (modelType === "smollm3") {
    const rotates = layerPattern(keys.get("attention.rope_pattern", FLAGS) ?? 4, layers);
    Object.assign(config, { no_rope_layers: rotates.map(Number) });
  }
  if (modelType === "phi3") {
    const trained = keys.get("rope.scaling.original_context_length", SIZE) ?? config.max_position_embeddings;
    const window = keys.get("attention.sliding_window", COUNT) || null;
    Object.assign(config, { sliding_window: window, original_max_position_embeddings: trained });
  }
  keys.refuseUnread(HARMLESS_KEYS);
  // Other sections hold only remarks, except for this one: it says that the weights were rotated before quantising.
  metadata.section("prism").refuseUnread();
  return asJson(config);
}

/** Drops the fields that are undefined. */
const asJson = <Value>(value: Value) => JSON.parse(JSON.stringify(value)) as Value;

export function generationConfigOf(metadata: Metadata): Record<string, unknown> {
  const sampling = metadata.section("general.sampling");
  // The file holds float32, in which 0.95 is 0.949999988.
  const number = (key: string) =>
    sampling.get(
      key,
      v.pipe(
        REAL,
        v.transform((x) => Number(x.toPrecision(6))),
      ),
    );
  return asJson({
    eos_token_id: [...(readVocabulary(metadata)?.stopTokens ?? [])],
    temperature: number("temp"),
    top_k: number("top_k"),
    top_p: number("top_p"),
    min_p: number("min_p"),
    repetition_penalty: number("penalty_repeat"),
  });
}
