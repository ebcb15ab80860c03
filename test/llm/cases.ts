// The models whose logits are compared with those of transformers, and the making of those references.
import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PYTHON, run } from "../../scripts/bench/harness.js";
import { llama, qwen3, qwen35 } from "../../scripts/bench/support/model-shapes.js";
import { randomTokens, writeRandomModel } from "../../scripts/bench/support/random-model.js";
import { projectRoot } from "../support/process.js";

export const STEPS = 256;

const small = { vocab_size: 501, num_hidden_layers: 3 };
const heads = (query: number, kv: number, size: number) => ({
  num_attention_heads: query,
  num_key_value_heads: kv,
  head_dim: size,
});

export const CASES = [
  {
    name: "small Qwen3.5 with shared key heads",
    prompt: 300,
    shards: 3,
    config: qwen35({
      ...small,
      ...heads(6, 2, 256),
      num_hidden_layers: 5,
      hidden_size: 192,
      intermediate_size: 1096,
      linear_num_key_heads: 2,
      linear_num_value_heads: 6,
    }),
  },
  {
    name: "small Qwen3.5 with padded heads, in float16",
    prompt: 67,
    dtype: "float16",
    config: qwen35({
      ...small,
      ...heads(3, 1, 48),
      layer_types: ["full_attention", "linear_attention", "linear_attention"],
      hidden_size: 104,
      intermediate_size: 56,
      linear_num_key_heads: 3,
      linear_num_value_heads: 3,
      tie_word_embeddings: false,
    }),
  },
  {
    name: "Qwen3.5 of sizes that the megakernel does not take",
    prompt: 67,
    dtype: "float16",
    config: qwen35({
      ...small,
      ...heads(3, 1, 48),
      layer_types: ["full_attention", "linear_attention", "linear_attention"],
      hidden_size: 100,
      intermediate_size: 50,
      linear_num_key_heads: 3,
      linear_num_value_heads: 3,
      linear_key_head_dim: 24,
      linear_value_head_dim: 40,
      linear_conv_kernel_dim: 3,
      tie_word_embeddings: false,
    }),
  },
  {
    name: "small Qwen3 with twelve heads to a key, in float32",
    prompt: 2,
    dtype: "float32",
    config: qwen3({ ...small, ...heads(12, 1, 80), hidden_size: 136, intermediate_size: 4200 }),
  },
  {
    name: "small Llama with scaled rotation and a long prompt",
    prompt: 2200,
    config: llama({
      ...small,
      ...heads(9, 3, 64),
      hidden_size: 576,
      intermediate_size: 200,
      tie_word_embeddings: false,
      rope_scaling: {
        rope_type: "llama3",
        factor: 8,
        low_freq_factor: 1,
        high_freq_factor: 4,
        original_max_position_embeddings: 256,
      },
    }),
  },
  {
    name: "small but wide Llama, in float16",
    prompt: 1,
    dtype: "float16",
    config: llama({
      ...small,
      ...heads(2, 2, 128),
      num_hidden_layers: 2,
      hidden_size: 4160,
      intermediate_size: 64,
      rope_scaling: { type: "linear", factor: 2 },
    }),
  },
  {
    name: "small Llama whose MLP is read in chunks",
    prompt: 70,
    config: llama({ ...small, ...heads(2, 1, 32), hidden_size: 64, intermediate_size: 17_416 }),
  },
  { name: "Qwen3.5-0.8B", prompt: 4000, config: qwen35() },
  { name: "Qwen3-0.6B", prompt: 520, config: qwen3() },
  { name: "Llama-3.2-1B", prompt: 520, config: llama() },
  {
    name: "four layers of Qwen3.5-4B",
    prompt: 520,
    config: qwen35({
      ...heads(16, 4, 256),
      vocab_size: 5000,
      num_hidden_layers: 4,
      hidden_size: 2560,
      intermediate_size: 9216,
      linear_num_value_heads: 32,
    }),
  },
];

/** Runs reference.py, which says what is `wanted`. Results are kept under build/, by `identity`. */
export async function referenceFor(folder: string, identity: unknown, tokens: number[], wanted: object) {
  const request = JSON.stringify({ tokens, ...wanted });
  const script = join(projectRoot, "test/llm/reference.py");
  const key = createHash("sha256").update(JSON.stringify([identity, request, readFileSync(script, "utf8")]));
  const output = join(projectRoot, "build/llm-references", key.digest("hex").slice(0, 16));
  if (!existsSync(join(output, "errors.f32"))) {
    mkdirSync(output, { recursive: true });
    writeFileSync(join(output, "request.json"), request);
    await run(PYTHON, [script, folder, output]);
  }
  const floats = (name: string) => new Float32Array(new Uint8Array(readFileSync(join(output, name))).buffer);
  return { tokens, logits: floats("logits.f32"), bfloat16Errors: floats("errors.f32") };
}

/** Writes a case's model to `folder`, and gives its reference. */
export async function prepareCase(folder: string, { config, prompt, dtype, shards }) {
  await writeRandomModel(folder, config, { dtype, shards });
  const generator = readFileSync(join(projectRoot, "scripts/bench/support/random-model.ts"), "utf8");
  const tokens = randomTokens(prompt + STEPS, (config.text_config ?? config).vocab_size);
  return referenceFor(folder, [config, dtype, generator], tokens, { positions: STEPS + 1 });
}

export const hasTransformers = () =>
  spawnSync(PYTHON, ["-c", "import importlib.util as u; assert u.find_spec('transformers')"]).status === 0;

export const mean = (values: ArrayLike<number>) =>
  Array.from(values).reduce((sum, value) => sum + value) / values.length;

export function relativeError(values: Float32Array, exact: Float32Array): number {
  let [difference, size] = [0, 0];
  for (let i = 0; i < values.length; i++) {
    difference += (values[i] - exact[i]) ** 2;
    size += exact[i] ** 2;
  }
  return Math.sqrt(difference / size);
}
