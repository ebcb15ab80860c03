/** Reads an encoder's shape from config.json, and what sentence-transformers does around it from that library's files. */
import { join } from "node:path";
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";
import { isSafePath } from "../../hub/cache-layout.js";
import type { Activation } from "../../ops/index.js";
import { FILES, readJson } from "../checkpoint/files.js";

const MODULES = "modules.json";
const TRANSFORMER_CONFIG = "sentence_bert_config.json";
const LIBRARY_CONFIG = "config_sentence_transformers.json";
export const SETTINGS_FILES = [
  FILES.config,
  FILES.tokenizerConfig,
  MODULES,
  TRANSFORMER_CONFIG,
  LIBRARY_CONFIG,
];

const POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "lasttoken"] as const;
export type Pooling = (typeof POOLINGS)[number];

/** Older files have a flag for each mode. Several modes are joined in this order. */
const POOLING_FLAGS = {
  pooling_mode_cls_token: "cls",
  pooling_mode_max_tokens: "max",
  pooling_mode_mean_tokens: "mean",
  pooling_mode_mean_sqrt_len_tokens: "mean_sqrt_len_tokens",
  pooling_mode_weightedmean_tokens: "weightedmean",
  pooling_mode_lasttoken: "lasttoken",
};

const ACTIVATIONS = {
  gelu: "gelu",
  gelu_new: "geluTanh",
  gelu_pytorch_tanh: "geluTanh",
  relu: "relu",
  silu: "silu",
} satisfies Record<string, Activation>;

const EMBEDDER_TYPES = ["bert", "xlm-roberta"];

const KindSchema = v.looseObject({
  model_type: v.string(),
  architectures: v.nullish(v.array(v.string()), []),
});

const count = v.pipe(v.number(), v.safeInteger(), v.minValue(1));
const ModelSchema = v.pipe(
  v.object({
    hidden_size: count,
    intermediate_size: count,
    num_hidden_layers: count,
    num_attention_heads: count,
    max_position_embeddings: count,
    layer_norm_eps: v.optional(v.number(), 1e-12),
    pad_token_id: v.nullish(v.pipe(v.number(), v.safeInteger(), v.minValue(0)), 1),
    hidden_act: v.optional(v.picklist(Object.keys(ACTIVATIONS) as (keyof typeof ACTIVATIONS)[]), "gelu"),
    position_embedding_type: v.optional(v.literal("absolute")),
    is_decoder: v.optional(v.literal(false)),
    // Such a model has code of its own, and is BERT only in name.
    auto_map: v.optional(v.never("It needs the repo's own Python code")),
  }),
  v.check(
    ({ hidden_size, num_attention_heads: heads }) =>
      hidden_size % (8 * heads) === 0 && hidden_size <= 256 * heads,
    "The head size must be a multiple of 8, up to 256",
  ),
);
const ModulesSchema = v.array(
  v.object({
    type: v.string(),
    path: v.pipe(
      v.string(),
      v.check((path) => !path || isSafePath(path)),
    ),
  }),
);
const TransformerSchema = v.object({
  max_seq_length: v.nullish(count),
  do_lower_case: v.nullish(v.boolean()),
});
const LibrarySchema = v.object({
  prompts: v.nullish(v.record(v.string(), v.nullable(v.string(), "")), {}),
  default_prompt_name: v.nullish(v.string()),
});
const PoolingSchema = v.looseObject({
  pooling_mode: v.nullish(v.union([v.string(), v.array(v.string())])),
  include_prompt: v.optional(v.boolean(), true),
});

export interface Settings {
  readonly hidden: number;
  readonly intermediate: number;
  readonly layers: number;
  readonly heads: number;
  readonly positions: number;
  readonly eps: number;
  readonly activation: Activation;
  /** Set for XLM-RoBERTa, whose positions depend on it. */
  readonly paddingId: number | undefined;
  /** The most tokens that the position table has room for. */
  readonly mostTokens: number;
  /** Where the repo cuts a text off. */
  readonly maxLength: number;
  readonly lowersCase: boolean;
  readonly pooling: readonly Pooling[];
  readonly normalizes: boolean;
  /** Texts to put in front, by name, and the one to use by default. */
  readonly prompts: Readonly<Record<string, string>>;
  readonly defaultPrompt: string;
  /** False if the repo leaves a prompt's tokens out of the pooling. */
  readonly poolsPrompt: boolean;
}

/** A repo with no list of modules gets mean pooling, as in sentence-transformers. */
export async function readModules(folder: string): Promise<{ poolingFile?: string; normalizes: boolean }> {
  const modules = await readJson(folder, MODULES, ModulesSchema);
  if (!modules) return { normalizes: false };
  const names = modules.map(({ type }) => type.replace(/^sentence_transformers\..*\./, "")).join(", ");
  if (!/^Transformer, Pooling(, Normalize)?$/.test(names) || modules[0]!.path !== "") {
    throw new KernelError(
      "UNSUPPORTED_MODEL",
      `${join(folder, MODULES)} lists ${names}. loadEmbedder runs a Transformer in the repo's top folder, then ` +
        "Pooling, and optionally Normalize.",
    );
  }
  return { poolingFile: `${modules[1]!.path}/${FILES.config}`, normalizes: modules.length === 3 };
}

async function readRequired<Schema extends v.GenericSchema>(folder: string, name: string, schema: Schema) {
  const content = await readJson(folder, name, schema);
  if (content === undefined) throw new KernelError("NOT_FOUND", `${join(folder, name)} does not exist.`);
  return content;
}

async function readPooling(
  folder: string,
  file?: string,
): Promise<Pick<Settings, "pooling" | "poolsPrompt">> {
  if (!file) return { pooling: ["mean"], poolsPrompt: true };
  const config = await readRequired(folder, file, PoolingSchema);
  const flagged = Object.entries(POOLING_FLAGS).flatMap(([flag, mode]) => (config[flag] ? mode : []));
  const modes = [config.pooling_mode ?? flagged].flat();
  const pooling = checkShape(modes, v.array(v.picklist(POOLINGS)), join(folder, file), "UNSUPPORTED_MODEL");
  return { pooling: pooling.length > 0 ? pooling : ["mean"], poolsPrompt: config.include_prompt };
}

/** Refuses a model of another kind. `hasModules` says that the repo was made for sentence-transformers' embeddings. */
function checkKind(config: v.InferOutput<typeof KindSchema>, hasModules: boolean, source: string): void {
  const refusal = (problem: string) => new KernelError("UNSUPPORTED_MODEL", `${source} has ${problem}.`);
  if (!EMBEDDER_TYPES.includes(config.model_type)) {
    const known = EMBEDDER_TYPES.join(" and ");
    throw refusal(`the model type "${config.model_type}", but loadEmbedder runs only ${known}`);
  }
  const classifier = config.architectures.find((name) => name.endsWith("ForSequenceClassification"));
  if (classifier && !hasModules) {
    throw refusal(
      `the architecture "${classifier}": a reranker or classifier, which gives scores. Choose an embedding model`,
    );
  }
}

export async function readSettings(folder: string): Promise<Settings> {
  const source = join(folder, FILES.config);
  const config = await readRequired(folder, FILES.config, KindSchema);
  const { poolingFile, normalizes } = await readModules(folder);
  checkKind(config, poolingFile !== undefined, source);
  const model = checkShape(config, ModelSchema, source, "UNSUPPORTED_MODEL");
  const transformer = await readJson(folder, TRANSFORMER_CONFIG, TransformerSchema);
  const library = await readJson(folder, LIBRARY_CONFIG, LibrarySchema);
  const tokenizer = await readJson(
    folder,
    FILES.tokenizerConfig,
    v.object({ model_max_length: v.nullish(v.number()) }),
  );

  const paddingId = config.model_type === "xlm-roberta" ? model.pad_token_id : undefined;
  const mostTokens = model.max_position_embeddings - ((paddingId ?? -1) + 1);
  const prompts = library?.prompts ?? {};
  return {
    hidden: model.hidden_size,
    intermediate: model.intermediate_size,
    layers: model.num_hidden_layers,
    heads: model.num_attention_heads,
    positions: model.max_position_embeddings,
    eps: model.layer_norm_eps,
    activation: ACTIVATIONS[model.hidden_act],
    paddingId,
    mostTokens,
    maxLength: Math.min(transformer?.max_seq_length ?? tokenizer?.model_max_length ?? Infinity, mostTokens),
    lowersCase: transformer?.do_lower_case ?? false,
    ...(await readPooling(folder, poolingFile)),
    normalizes,
    prompts,
    defaultPrompt: prompts[library?.default_prompt_name ?? ""] ?? "",
  };
}
