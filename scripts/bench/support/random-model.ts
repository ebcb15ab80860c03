/** Writes a checkpoint of seeded random weights, named and shaped as `transformers` has them. */
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { saveSafetensors, scope, Tensor, type DType } from "node-kernels";
import type { Config } from "./model-shapes.js";

/** A prime, so that no two rows of a matrix are alike although the values repeat. */
const PERIOD = 262_139;

/** Normal values; by default those that keep a product's size. */
interface Recipe {
  shape: number[];
  mean?: number;
  deviation?: number;
}

function recipesOf(config: Config): Record<string, Recipe> {
  const hybrid = config.model_type === "qwen3_5";
  const text = hybrid ? config.text_config : config;
  const { hidden_size: hidden, head_dim: headSize } = text;
  const matrix = (rows: number, columns = hidden) => ({ shape: [rows, columns] });
  const norm = (size: number, mean = hybrid ? 0 : 1) => ({ shape: [size], mean, deviation: 0.25 });

  const queries = text.num_attention_heads * headSize;
  const attention = {
    "self_attn.q_proj.weight": matrix(hybrid ? 2 * queries : queries),
    "self_attn.k_proj.weight": matrix(text.num_key_value_heads * headSize),
    "self_attn.v_proj.weight": matrix(text.num_key_value_heads * headSize),
    "self_attn.o_proj.weight": matrix(hidden, queries),
    // Larger than 1, so that attention is sharp enough for a wrong key to show.
    ...(config.model_type !== "llama" && {
      "self_attn.q_norm.weight": norm(headSize, hybrid ? 0.5 : 1.5),
      "self_attn.k_norm.weight": norm(headSize, hybrid ? 0.5 : 1.5),
    }),
  };
  const heads = text.linear_num_value_heads!;
  const values = heads * text.linear_value_head_dim!;
  const channels = 2 * text.linear_num_key_heads! * text.linear_key_head_dim! + values;
  const delta = {
    "linear_attn.in_proj_qkv.weight": matrix(channels),
    "linear_attn.in_proj_z.weight": matrix(values),
    "linear_attn.in_proj_a.weight": matrix(heads),
    "linear_attn.in_proj_b.weight": matrix(heads),
    "linear_attn.conv1d.weight": { shape: [channels, 1, text.linear_conv_kernel_dim!] },
    // Memories from a token or two to hundreds.
    "linear_attn.A_log": { shape: [heads], mean: -2.5, deviation: 2 },
    "linear_attn.dt_bias": { shape: [heads], mean: -1, deviation: 1 },
    "linear_attn.norm.weight": norm(text.linear_value_head_dim!, 1),
    "linear_attn.out_proj.weight": matrix(hidden, values),
  };
  const mlp = (module: string, width: number) => ({
    [`${module}.gate_proj.weight`]: matrix(width),
    [`${module}.up_proj.weight`]: matrix(width),
    [`${module}.down_proj.weight`]: matrix(hidden, width),
  });
  const common: Record<string, Recipe> = {
    "input_layernorm.weight": norm(hidden),
    "post_attention_layernorm.weight": norm(hidden),
    ...(text.num_experts
      ? { "mlp.gate.weight": matrix(text.num_experts) }
      : mlp("mlp", text.intermediate_size)),
  };
  for (let expert = 0; expert < (text.num_experts ?? 0); expert++)
    Object.assign(common, mlp(`mlp.experts.${expert}`, text.moe_intermediate_size!));

  // A DFlash drafter reads hidden states of its target, and borrows its embedding and LM head.
  const taps = text.dflash_config?.target_layer_ids.length;
  const prefix = taps ? "" : hybrid ? "model.language_model." : "model.";
  const recipes: Record<string, Recipe> = {
    ...(taps
      ? { "fc.weight": matrix(hidden, taps * hidden), "hidden_norm.weight": norm(hidden) }
      : { [`${prefix}embed_tokens.weight`]: matrix(text.vocab_size) }),
    [`${prefix}norm.weight`]: norm(hidden),
    ...(!taps && !config.tie_word_embeddings && { "lm_head.weight": matrix(text.vocab_size) }),
  };
  const addLayer = (name: string, mixer: Record<string, Recipe>) => {
    for (const [part, recipe] of Object.entries({ ...common, ...mixer })) recipes[`${name}.${part}`] = recipe;
  };
  for (let layer = 0; layer < text.num_hidden_layers; layer++)
    addLayer(
      `${prefix}layers.${layer}`,
      text.layer_types?.[layer] === "linear_attention" ? delta : attention,
    );
  if (text.mtp_num_hidden_layers) {
    recipes["mtp.fc.weight"] = matrix(hidden, 2 * hidden);
    for (const name of ["pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"])
      recipes[`mtp.${name}.weight`] = norm(hidden);
    addLayer("mtp.layers.0", attention);
  }
  return recipes;
}

export interface RandomModelOptions {
  dtype?: DType;
  shards?: number;
  /** Changes the tensors before they are written. */
  edit?: (tensors: Record<string, Tensor>) => void;
}

/** Gives the folder. */
export async function writeRandomModel(
  folder: string,
  config: Config,
  options: RandomModelOptions = {},
): Promise<string> {
  const { dtype = "bfloat16", shards = 1, edit } = options;
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, "config.json"), JSON.stringify(config));
  await scope(async () => {
    const normal = await Tensor.randn([PERIOD], { seed: 1, device: "cpu" }).readInto(
      new Float32Array(PERIOD),
    );
    // Tensors of one kind are views of one pool, which makes gigabytes in a moment.
    const pools = new Map<string, Tensor>();
    const tensors: Record<string, Tensor> = {};
    for (const [index, [name, recipe]] of Object.entries(recipesOf(config)).entries()) {
      const { shape, mean = 0, deviation = shape.at(-1)! ** -0.5 } = recipe;
      const count = shape.reduce((product, size) => product * size);
      const key = `${mean} ${deviation} ${Math.ceil(count / PERIOD)}`;
      if (!pools.has(key)) {
        const period = Tensor.from(
          normal.map((value) => mean + deviation * value),
          { dtype, device: "cpu" },
        );
        const pool = Tensor.empty([Math.ceil(count / PERIOD) + 1, PERIOD], { dtype, device: "cpu" });
        for (let row = 0; row < pool.shape[0]!; row++) pool.select(0, row).copyFrom(period);
        pools.set(key, pool.reshape([-1]));
      }
      const start = (index * 104_729) % PERIOD;
      tensors[name] = pools
        .get(key)!
        .slice(0, start, start + count)
        .reshape(shape);
    }
    edit?.(tensors);

    const fileOf = (index: number) =>
      shards === 1 ? "model.safetensors" : `model-${index % shards}.safetensors`;
    const entries = Object.entries(tensors);
    const saveShard = (shard: number) => {
      const own = Object.fromEntries(entries.filter((_, index) => index % shards === shard));
      return saveSafetensors(join(folder, fileOf(shard)), own, { metadata: { format: "pt" } });
    };
    await Promise.all(Array.from({ length: shards }, (_, shard) => saveShard(shard)));
    const index = {
      metadata: {},
      weight_map: Object.fromEntries(entries.map(([name], at) => [name, fileOf(at)])),
    };
    if (shards > 1) await writeFile(join(folder, "model.safetensors.index.json"), JSON.stringify(index));
  });
  return folder;
}

/** Seeded token ids. */
export function randomTokens(count: number, vocabulary: number, seed = 1): number[] {
  let state = seed;
  return Array.from({ length: count }, () => (state = (state * 48_271) % 2_147_483_647) % vocabulary);
}
