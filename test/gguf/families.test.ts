// GGUF files of every family, against the checkpoints that transformers made them from.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadModel } from "node-kernels/llm";
import { beforeAll, describe, expect, test } from "vitest";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { relativeError } from "../llm/cases.js";
import { useFolders } from "../llm/models.js";
import { splitLogits } from "../llm/shares.js";
import { describeEachDevice } from "../support/gpu.js";
import { runTransformers } from "../support/python.js";

const VOCABULARY = 100;
const HEADS = { num_attention_heads: 4, num_key_value_heads: 2 };

/** A model's config, and the keys and extra tensors that llama.cpp's converter writes for it. */
const family = (architecture: string, model_type: string, config = {}, keys = {}, tensors = {}) => ({
  architecture,
  config: {
    ...{ model_type, vocab_size: VOCABULARY, hidden_size: 64, intermediate_size: 96, num_hidden_layers: 4 },
    ...{ ...HEADS, head_dim: 16, max_position_embeddings: 256, rms_norm_eps: 1e-3, rope_theta: 500 },
    ...{ bos_token_id: 1, eos_token_id: 2, pad_token_id: 0, ...config },
  },
  keys: {
    ...{ block_count: 4, context_length: 256, embedding_length: 64, feed_forward_length: 96 },
    "attention.head_count": HEADS.num_attention_heads,
    "attention.head_count_kv": HEADS.num_key_value_heads,
    "attention.layer_norm_rms_epsilon": 1e-3,
    "rope.freq_base": 500,
    ...keys,
  },
  tensors,
});

const experts = { num_experts: 3, num_experts_per_tok: 2, moe_intermediate_size: 32, norm_topk_prob: true };
const expertKeys = { expert_count: 3, expert_used_count: 2, expert_feed_forward_length: 32 };
const delta = {
  ...{
    linear_num_key_heads: 2,
    linear_num_value_heads: 6,
    linear_key_head_dim: 8,
    linear_value_head_dim: 16,
  },
};
const deltaKeys = {
  ...{ "ssm.group_count": 2, "ssm.time_step_rank": 6, "ssm.state_size": 8, "ssm.inner_size": 96 },
  ...{ "ssm.conv_kernel": 4, "rope.dimension_count": 4, "rope.dimension_sections": [1, 1, 0, 0] },
};
const [short, long] = [1, 3].map((step) => Array.from({ length: 6 }, (_, pair) => 1.5 + step * pair));

const cases = [
  family(
    "llama",
    "llama",
    { attention_bias: true, mlp_bias: true, rope_scaling: { rope_type: "linear", factor: 3 } },
    {},
    { "rope_freqs.weight": Array(8).fill(3) },
  ),
  family(
    "llama",
    "mistral",
    { head_dim: 32, sliding_window: null, tie_word_embeddings: true },
    { "attention.key_length": 32, "attention.value_length": 32, "rope.dimension_count": 32 },
  ),
  family("smollm3", "smollm3"),
  family(
    "qwen2",
    "qwen2",
    { rope_scaling: { rope_type: "yarn", factor: 4, original_max_position_embeddings: 64 } },
    { "rope.scaling.type": "yarn", "rope.scaling.factor": 4, "rope.scaling.original_context_length": 64 },
  ),
  family("qwen3", "qwen3"),
  family("qwen3moe", "qwen3_moe", experts, expertKeys),
  family("qwen35", "qwen3_5_text", delta, deltaKeys),
  family(
    "qwen35moe",
    "qwen3_5_moe_text",
    { ...delta, ...experts, shared_expert_intermediate_size: 64, full_attention_interval: 2 },
    { ...deltaKeys, ...expertKeys, "attention.recurrent_layers": [true, false, true, false] },
  ),
  family(
    "gemma3",
    "gemma3_text",
    {
      ...{ num_hidden_layers: 6, query_pre_attn_scalar: 16, sliding_window: 7, final_logit_softcapping: 2.5 },
      rope_scaling: { rope_type: "linear", factor: 8 },
    },
    {
      ...{ block_count: 6, "attention.sliding_window": 7, final_logit_softcapping: 2.5 },
      ...{ "rope.scaling.type": "linear", "rope.scaling.factor": 8 },
    },
  ),
  family(
    "phi3",
    "phi3",
    {
      ...{ sliding_window: 9, partial_rotary_factor: 0.75, original_max_position_embeddings: 64 },
      rope_scaling: { type: "longrope", short_factor: short, long_factor: long },
    },
    {
      ...{ "attention.sliding_window": 9, "rope.dimension_count": 12 },
      ...{ "rope.scaling.original_context_length": 64, "rope.scaling.attn_factor": Math.sqrt(4 / 3) },
    },
    { "rope_factors_short.weight": short, "rope_factors_long.weight": long },
  ),
];

const root = useFolders()();
const tokens = randomTokens(30, VOCABULARY);

beforeAll(async () => {
  for (const request of cases) {
    const folder = join(root, request.config.model_type);
    mkdirSync(folder);
    writeFileSync(join(folder, "request.json"), JSON.stringify({ ...request, tokens, dtype: "float32" }));
  }
  await runTransformers(join(import.meta.dirname, "../llm/families.py"), [root]);
  await runTransformers(join(import.meta.dirname, "convert.py"), [root], {
    PYTHONPATH: await ensurePackages("gguf"),
  });
});

describe.each(cases.map(({ config }) => config.model_type))("%s", (type) => {
  test("has the same logits when it is split over two ranks", async () => {
    const path = join(root, type, "F32.gguf");
    using model = await loadModel(path, { device: "cpu" });
    expect(relativeError(await splitLogits(path, 2, tokens), await model.logits(tokens))).toBeLessThan(1e-5);
  });

  describeEachDevice("has the logits of transformers", (device) => {
    // A wrong order of rows or columns gives an error near 1.
    test.each([
      ["in float32", "F32.gguf", device === "cpu" ? 1e-4 : 0.1],
      ["in shards of Q8_0 with joined tensors", "Q8_0", 0.1],
    ])("%s", async (_, file, bound) => {
      const exact = new Float32Array(new Uint8Array(readFileSync(join(root, type, "logits.f32"))).buffer);
      using model = await loadModel(join(root, type, file), { device });
      expect(relativeError(await model.logits(tokens), exact.subarray(-VOCABULARY))).toBeLessThan(bound);
    });
  });
});
