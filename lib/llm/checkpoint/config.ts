/** Reads `config.json`. Defaults are those of `transformers`, and whatever the kernels cannot do is refused. */
import { join } from "node:path";
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";
import { isSafePath } from "../../hub/cache-layout.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import { FILES, readJson } from "./files.js";
import { ROPE_TYPES, RopeSchema, ropeFrequencies } from "./rope.js";

export const CONVOLUTION_TAPS = 4;
export const HEAD_SIZES = [64, 128, 256];
const MAX_WIDTH = 2 ** 17;

export interface ModelConfig {
  readonly family: string;
  readonly hidden: number;
  readonly mlp: number;
  readonly vocabulary: number;
  readonly maxPositions: number;
  readonly epsilon: number;
  /** Added to each RMSNorm weight. Qwen3.5 stores those as offsets from 1. */
  readonly normOffset: number;
  /** Whether the LM head shares the embedding matrix. The checkpoint has the last word: see `tieEmbeddings`. */
  readonly tied: boolean;
  /** The safetensors file or shard index that the config names, if it names one. */
  readonly weightsFile: string | undefined;
  /** Whether checkpoints of the family can have a multi-token prediction head. */
  readonly mayPredict: boolean;
  /** For each layer: Gated DeltaNet, or attention. */
  readonly isDelta: readonly boolean[];
  readonly attention: {
    readonly queryHeads: number;
    readonly kvHeads: number;
    readonly headSize: number;
    readonly normed: boolean;
    readonly gated: boolean;
    /** RoPE frequencies: one for each rotated pair of a head's dimensions. */
    readonly frequencies: readonly number[];
  };
  readonly delta: {
    readonly keyHeads: number;
    readonly valueHeads: number;
    readonly keySize: number;
    readonly valueSize: number;
    readonly taps: number;
  };
  readonly stopTokens: readonly number[];
}

interface Family {
  hybrid?: boolean;
  normsHeads?: boolean;
  headSize?: number;
  kvHeads?: number;
  maxPositions: number;
}

const QWEN3_5: Family = { hybrid: true, normsHeads: true, headSize: 256, kvHeads: 4, maxPositions: 32768 };
const FAMILIES = new Map<unknown, Family>([
  ["qwen3_5", QWEN3_5],
  ["qwen3_5_text", QWEN3_5],
  ["qwen3", { normsHeads: true, headSize: 128, kvHeads: 32, maxPositions: 32768 }],
  ["llama", { maxPositions: 2048 }],
]);

const size = v.pipe(v.number(), v.safeInteger(), v.minValue(1));
const flag = v.nullish(v.boolean());
const stopTokens = v.nullish(v.union([v.number(), v.array(v.number())]), []);

const OuterSchema = v.looseObject({
  model_type: v.string(),
  text_config: v.nullish(v.looseObject({})),
  transformers_weights: v.nullish(
    v.pipe(
      v.string(),
      v.check(isSafePath, "Expected a path inside the folder"),
      v.regex(/\.safetensors(\.index\.json)?$/, "Expected a safetensors file or its index"),
    ),
  ),
  tie_word_embeddings: flag,
  eos_token_id: stopTokens,
});

const TextSchema = v.object({
  vocab_size: size,
  hidden_size: size,
  intermediate_size: size,
  num_hidden_layers: size,
  num_attention_heads: size,
  num_key_value_heads: v.nullish(size),
  head_dim: v.nullish(size),
  max_position_embeddings: v.nullish(size),
  rms_norm_eps: v.nullish(v.pipe(v.number(), v.minValue(0)), 1e-6),
  hidden_act: v.nullish(v.string(), "silu"),
  tie_word_embeddings: flag,
  attention_bias: flag,
  mlp_bias: flag,
  use_sliding_window: flag,
  layer_types: v.nullish(v.array(v.string())),
  full_attention_interval: v.nullish(size, 4),
  linear_num_key_heads: v.nullish(size, 16),
  linear_num_value_heads: v.nullish(size, 32),
  linear_key_head_dim: v.nullish(size, 128),
  linear_value_head_dim: v.nullish(size, 128),
  linear_conv_kernel_dim: v.nullish(size, 4),
  rope_theta: v.nullish(v.number()),
  partial_rotary_factor: v.nullish(v.number()),
  rope_scaling: v.nullish(v.looseObject({})),
  rope_parameters: v.nullish(v.looseObject({})),
  eos_token_id: stopTokens,
});

export async function readConfig(folder: string): Promise<ModelConfig> {
  const source = join(folder, FILES.config);
  const outer = await readJson(folder, FILES.config, OuterSchema);
  if (!outer) {
    throw new KernelError(
      "NOT_FOUND",
      `${source} does not exist. A model's folder is what \`save_pretrained\` writes.`,
    );
  }
  const unsupported = (found: string, needed: string) =>
    new KernelError("UNSUPPORTED_MODEL", `${source} has ${found}, but node-kernels runs only ${needed}.`);
  const family = FAMILIES.get(outer.model_type);
  if (!family) throw unsupported(`the model type "${outer.model_type}"`, [...FAMILIES.keys()].join(", "));
  if (outer.quantization_config ?? outer.text_config?.quantization_config ?? outer.quantization) {
    throw unsupported(
      "quantised weights",
      "bfloat16, float16 and float32 ones. Use the model that it was made from",
    );
  }
  const text = checkShape(outer.text_config ?? outer, TextSchema, source, "INVALID_FILE");
  const atMost = (name: string, value: number, limit: number) => {
    if (value > limit) throw unsupported(`${name} ${value}`, `up to ${limit}`);
    return value;
  };
  const invalid = (problem: string) => new KernelError("INVALID_FILE", `${source} is malformed: ${problem}.`);

  if (!["silu", "swish"].includes(text.hidden_act))
    throw unsupported(`the activation "${text.hidden_act}"`, "silu");
  for (const name of ["attention_bias", "mlp_bias", "use_sliding_window"] as const) {
    if (text[name]) throw unsupported(`${name} set`, "models without it");
  }

  const layers = atMost("num_hidden_layers", text.num_hidden_layers, MEGAKERNEL.maxLayers);
  if (text.layer_types && text.layer_types.length !== layers) {
    throw invalid(`it has ${layers} layers and ${text.layer_types.length} layer_types`);
  }
  const kinds = family.hybrid ? ["full_attention", "linear_attention"] : ["full_attention"];
  const unknown = text.layer_types?.find((kind) => !kinds.includes(kind));
  if (unknown !== undefined) throw unsupported(`a layer of type "${unknown}"`, kinds.join(" and "));
  const isDelta =
    text.layer_types?.map((kind) => kind === "linear_attention") ??
    Array.from({ length: layers }, (_, i) => !!family.hybrid && (i + 1) % text.full_attention_interval !== 0);

  const queryHeads = text.num_attention_heads;
  const kvHeads =
    text.num_key_value_heads === null
      ? queryHeads
      : (text.num_key_value_heads ?? family.kvHeads ?? queryHeads);
  const headSize = text.head_dim ?? family.headSize ?? Math.floor(text.hidden_size / queryHeads);
  const { linear_num_key_heads: keyHeads, linear_num_value_heads: valueHeads } = text;
  if (queryHeads % kvHeads !== 0)
    throw invalid(`${kvHeads} KV heads do not divide ${queryHeads} attention heads`);
  if (valueHeads % keyHeads !== 0)
    throw invalid(`${keyHeads} key heads do not divide ${valueHeads} value heads`);
  atMost("num_attention_heads", queryHeads, 256);
  atMost("linear_num_value_heads", valueHeads, 256);
  atMost("head_dim", headSize, HEAD_SIZES.at(-1)!);

  const given = text.rope_scaling ?? text.rope_parameters ?? {};
  const ropeType = given.rope_type ?? given.type ?? "default";
  if (!ROPE_TYPES.includes(ropeType))
    throw unsupported(`the rope type ${JSON.stringify(ropeType)}`, ROPE_TYPES.join(", "));
  const maxPositions = text.max_position_embeddings ?? family.maxPositions;
  const defaults = {
    rope_theta: text.rope_theta ?? 10000,
    partial_rotary_factor: text.partial_rotary_factor ?? (family.hybrid ? 0.25 : 1),
    original_max_position_embeddings: maxPositions,
  };
  const rope = checkShape({ ...defaults, ...given, rope_type: ropeType }, RopeSchema, source, "INVALID_FILE");
  const rotated = family.hybrid ? Math.floor(headSize * rope.partial_rotary_factor) : headSize;
  if (rotated % 2 !== 0 || rotated === 0)
    throw invalid(`${rotated} dimensions of a head cannot be rotated in pairs`);

  const generation = await readJson(folder, FILES.generation, v.object({ eos_token_id: stopTokens }));
  return {
    family: outer.model_type,
    hidden: atMost("hidden_size", text.hidden_size, MAX_WIDTH),
    mlp: atMost("intermediate_size", text.intermediate_size, MAX_WIDTH),
    vocabulary: atMost("vocab_size", text.vocab_size, MEGAKERNEL.maxVocabulary),
    maxPositions,
    epsilon: text.rms_norm_eps,
    normOffset: family.hybrid ? 1 : 0,
    // `transformers` reads the outer flag for a multimodal model, and the inner one for its text part alone.
    tied: !!(outer.tie_word_embeddings || text.tie_word_embeddings),
    weightsFile: outer.transformers_weights ?? undefined,
    mayPredict: !!family.hybrid,
    isDelta,
    attention: {
      queryHeads,
      kvHeads,
      headSize,
      normed: !!family.normsHeads,
      gated: !!family.hybrid,
      frequencies: ropeFrequencies(rope, rotated),
    },
    delta: {
      keyHeads: isDelta.includes(true) ? keyHeads : 0,
      valueHeads: isDelta.includes(true) ? valueHeads : 0,
      keySize: atMost("linear_key_head_dim", text.linear_key_head_dim, MEGAKERNEL.deltaHeadSize),
      valueSize: atMost("linear_value_head_dim", text.linear_value_head_dim, MEGAKERNEL.deltaHeadSize),
      taps: atMost("linear_conv_kernel_dim", text.linear_conv_kernel_dim, CONVOLUTION_TAPS),
    },
    stopTokens: [outer.eos_token_id, text.eos_token_id, generation?.eos_token_id ?? []].flat(),
  };
}
