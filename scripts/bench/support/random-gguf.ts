/** Writes a GGUF model of random blocks, with the types that llama.cpp would choose for its tensors. */
import { mkdir, open } from "node:fs/promises";
import { join } from "node:path";
import { GGMLQuantizationType } from "@huggingface/gguf";
import { QuantizedMatrix, type QuantizedFormat } from "node-kernels/ops";
import { ggufHeader, paddedLength, type TensorEntry } from "./gguf-header.js";
import type { Config, TextConfig } from "./model-shapes.js";
import { randomRows } from "./random-blocks.js";

/** llama.cpp's usual mix of Q4_K and Q6_K, or one format for every matrix. */
export type Mix = "Q4_K_M" | Exclude<QuantizedFormat, "FP8" | "INT4" | "INT8">;

/** A matrix repeats this many rows. A prime, so that no two bands or experts are alike. */
const PERIOD = 1021;
const ARCHITECTURES = { llama: "llama", qwen3: "qwen3", qwen3_moe: "qwen3moe", qwen3_5: "qwen35" };

/** A quantised matrix, which may be one of those that Q4_K_M gives more bits; or float32 values about a mean. */
type Recipe = { shape: number[]; isFiner: boolean } | { shape: number[]; mean: number; spread: number };

function keysOf(architecture: string, text: TextConfig): object {
  const keys = {
    context_length: 32_768,
    embedding_length: text.hidden_size,
    block_count: text.num_hidden_layers,
    feed_forward_length: text.intermediate_size,
    "attention.head_count": text.num_attention_heads,
    "attention.head_count_kv": text.num_key_value_heads,
    "attention.key_length": text.head_dim,
    "attention.layer_norm_rms_epsilon": 1e-6,
    expert_count: text.num_experts,
    expert_used_count: text.num_experts_per_tok,
    ...(text.layer_types && {
      "rope.dimension_count": text.head_dim / 4,
      "ssm.conv_kernel": text.linear_conv_kernel_dim,
      "ssm.state_size": text.linear_key_head_dim,
      "ssm.group_count": text.linear_num_key_heads,
      "ssm.time_step_rank": text.linear_num_value_heads,
      "ssm.inner_size": text.linear_num_value_heads! * text.linear_value_head_dim!,
    }),
  };
  return {
    "general.architecture": architecture,
    "tokenizer.ggml.model": "none",
    ...Object.fromEntries(Object.entries(keys).map(([key, value]) => [`${architecture}.${key}`, value])),
  };
}

const matrix = (shape: number[], isFiner = false) => ({ shape, isFiner });
const floats = (shape: number[], mean = 1, spread = 0.25) => ({ shape, mean, spread });

function mixerOf(
  architecture: string,
  text: TextConfig,
  layer: number,
  isFiner: boolean,
): Record<string, Recipe> {
  const { hidden_size: hidden, head_dim: size } = text;
  if (text.layer_types?.[layer] === "linear_attention") {
    const heads = text.linear_num_value_heads!;
    const values = heads * text.linear_value_head_dim!;
    const channels = 2 * text.linear_num_key_heads! * text.linear_key_head_dim! + values;
    return {
      "attn_qkv.weight": matrix([channels, hidden], isFiner),
      "attn_gate.weight": matrix([values, hidden]),
      "ssm_alpha.weight": matrix([heads, hidden]),
      "ssm_beta.weight": matrix([heads, hidden]),
      "ssm_out.weight": matrix([hidden, values]),
      "ssm_conv1d.weight": floats([channels, text.linear_conv_kernel_dim!], 0, 0.7),
      "ssm_dt.bias": floats([heads], -1),
      ssm_a: floats([heads], -0.5),
      "ssm_norm.weight": floats([text.linear_value_head_dim!]),
    };
  }
  const [queries, keys] = [text.num_attention_heads * size, text.num_key_value_heads * size];
  return {
    "attn_q.weight": matrix([text.layer_types ? 2 * queries : queries, hidden]),
    "attn_k.weight": matrix([keys, hidden]),
    "attn_v.weight": matrix([keys, hidden], isFiner),
    "attn_output.weight": matrix([hidden, queries]),
    ...(architecture !== "llama" && {
      "attn_q_norm.weight": floats([size]),
      "attn_k_norm.weight": floats([size]),
    }),
  };
}

function feedForwardOf(text: TextConfig, isFiner: boolean): Record<string, Recipe> {
  const { hidden_size: hidden, num_experts: experts } = text;
  const [stack, inner, suffix] = experts
    ? [[experts], text.moe_intermediate_size!, "_exps"]
    : [[], text.intermediate_size, ""];
  return {
    ...(experts && { "ffn_gate_inp.weight": floats([experts, hidden], 0, 2 / Math.sqrt(hidden)) }),
    [`ffn_gate${suffix}.weight`]: matrix([...stack, inner, hidden]),
    [`ffn_up${suffix}.weight`]: matrix([...stack, inner, hidden]),
    [`ffn_down${suffix}.weight`]: matrix([...stack, hidden, inner], isFiner),
  };
}

function recipesOf(architecture: string, text: TextConfig): Record<string, Recipe> {
  const { hidden_size: hidden, num_hidden_layers: layers, tie_word_embeddings: isTied } = text;
  const recipes: Record<string, Recipe> = {
    "token_embd.weight": matrix([text.vocab_size, hidden], isTied),
    "output_norm.weight": floats([hidden]),
    ...(!isTied && { "output.weight": matrix([text.vocab_size, hidden], true) }),
  };
  const eighth = Math.floor(layers / 8);
  for (let layer = 0; layer < layers; layer++) {
    const isFiner = layer < eighth || layer >= Math.floor((7 * layers) / 8) || (layer - eighth) % 3 === 2;
    const own = {
      "attn_norm.weight": floats([hidden]),
      [text.layer_types ? "post_attention_norm.weight" : "ffn_norm.weight"]: floats([hidden]),
      ...mixerOf(architecture, text, layer, isFiner),
      ...feedForwardOf(text, isFiner),
    };
    for (const [name, recipe] of Object.entries(own)) recipes[`blk.${layer}.${name}`] = recipe;
  }
  return recipes;
}

/** A tensor is `period` again and again, from byte `start` of it on. */
interface RandomTensor extends TensorEntry {
  period: Buffer;
  start: number;
}

function tensorsOf(recipes: Record<string, Recipe>, mix: Mix): RandomTensor[] {
  const periods = new Map<string, Buffer>();
  return Object.entries(recipes).map(([name, recipe], index) => {
    const { shape } = recipe;
    const [count, columns] = [shape.reduce((product, size) => product * size), shape.at(-1)!];
    if ("mean" in recipe) {
      const value = (_: unknown, i: number) => recipe.mean + recipe.spread * Math.sin(index + i * i);
      const period = Buffer.from(Float32Array.from({ length: Math.min(count, 65_521) }, value).buffer);
      return { name, shape, type: GGMLQuantizationType.F32, bytes: 4 * count, period, start: 0 };
    }
    const format = mix !== "Q4_K_M" ? mix : recipe.isFiner ? "Q6_K" : "Q4_K";
    const [key, rowBytes] = [`${format} ${columns}`, QuantizedMatrix.rowBytes(format, columns)];
    if (!periods.has(key)) periods.set(key, randomRows(format, PERIOD, columns));
    const [period, start] = [periods.get(key)!, ((index * 389) % PERIOD) * rowBytes];
    return {
      name,
      shape,
      type: GGMLQuantizationType[format],
      bytes: (count / columns) * rowBytes,
      period,
      start,
    };
  });
}

async function writeShard(path: string, keys: object, tensors: RandomTensor[]): Promise<void> {
  await using file = await open(path, "w");
  await file.write(ggufHeader(keys, tensors));
  for (const { bytes, period, start } of tensors) {
    for (let done = 0; done < bytes;) {
      const at = (start + done) % period.length;
      done += (await file.write(period, at, Math.min(period.length - at, bytes - done))).bytesWritten;
    }
    await file.write(Buffer.alloc(paddedLength(bytes) - bytes));
  }
}

/** Gives the folder. Its shards are written at the same time. */
export async function writeRandomGguf(folder: string, config: Config, mix: Mix, shards = 1): Promise<string> {
  const text = config.model_type === "qwen3_5" ? config.text_config : config;
  const architecture = ARCHITECTURES[config.model_type];
  const tensors = tensorsOf(recipesOf(architecture, text), mix);
  const padded = (number: number) => String(number).padStart(5, "0");
  await mkdir(folder, { recursive: true });
  await Promise.all(
    Array.from({ length: shards }, (_, shard) =>
      writeShard(
        join(folder, `model-${padded(shard + 1)}-of-${padded(shards)}.gguf`),
        { ...keysOf(architecture, text), "split.no": shard, "split.count": shards },
        tensors.filter((_, index) => index % shards === shard),
      ),
    ),
  );
  return folder;
}
