// Small models of every family. Each config is in the older form that published checkpoints have.
const small = {
  vocab_size: 211,
  hidden_size: 48,
  intermediate_size: 72,
  num_hidden_layers: 4,
  num_attention_heads: 6,
  num_key_value_heads: 2,
  max_position_embeddings: 256,
  bos_token_id: 1,
  eos_token_id: 2,
  pad_token_id: 0,
};
const experts = { num_experts: 7, num_experts_per_tok: 3, moe_intermediate_size: 24 };
const hybrid = {
  ...small,
  head_dim: 32,
  linear_num_key_heads: 2,
  linear_num_value_heads: 6,
  linear_key_head_dim: 12,
  linear_value_head_dim: 20,
};
const gemma = {
  ...small,
  head_dim: 16,
  query_pre_attn_scalar: 9,
  sliding_window: 11,
  sliding_window_pattern: 2,
};
const yarn = { type: "yarn", factor: 4, original_max_position_embeddings: 64 };
const longRope = (pairs: number, original: number) => ({
  original_max_position_embeddings: original,
  rope_scaling: {
    type: "longrope",
    short_factor: Array.from({ length: pairs }, (_, pair) => 1 + pair / 4),
    long_factor: Array.from({ length: pairs }, (_, pair) => 2 + 3 * pair),
  },
});
const of = (model_type: string, changes = {}) => ({ model_type, ...small, ...changes });

export const TOKENS = 90;

export const FAMILY_CASES = [
  {
    name: "Llama with biases and Llama 3's rope",
    config: of("llama", {
      attention_bias: true,
      mlp_bias: true,
      rope_scaling: {
        rope_type: "llama3",
        factor: 8,
        low_freq_factor: 1,
        high_freq_factor: 4,
        original_max_position_embeddings: 80,
      },
    }),
  },
  {
    name: "Llama with GELU, in float16",
    dtype: "float16",
    config: of("llama", { hidden_act: "gelu", tie_word_embeddings: true }),
  },
  { name: "Mistral", config: of("mistral", { head_dim: 24, sliding_window: null }) },
  { name: "Mistral with a window", config: of("mistral", { sliding_window: 13 }) },
  {
    name: "Ministral",
    config: of("ministral", {
      head_dim: 16,
      sliding_window: 13,
      layer_types: ["full", "sliding", "sliding", "full"].map((kind) => `${kind}_attention`),
    }),
  },
  {
    name: "Qwen2 with a window that is off",
    config: of("qwen2", { sliding_window: 5, max_window_layers: 1 }),
  },
  {
    name: "Qwen2 with a window and YaRN, in float32",
    dtype: "float32",
    config: of("qwen2", {
      use_sliding_window: true,
      sliding_window: 40,
      max_window_layers: 2,
      rope_scaling: yarn,
    }),
  },
  {
    name: "Qwen3 with all of YaRN's settings",
    config: of("qwen3", {
      head_dim: 40,
      rope_theta: 500,
      rope_scaling: {
        ...yarn,
        beta_fast: 6,
        beta_slow: 0.5,
        mscale: 2,
        mscale_all_dim: 0.5,
        truncate: false,
      },
    }),
  },
  {
    name: "Qwen3 with experts",
    config: of("qwen3_moe", { ...experts, norm_topk_prob: true, mlp_only_layers: [1] }),
  },
  {
    name: "Qwen3 with stacked experts",
    stacked: true,
    config: of("qwen3_moe", { ...experts, decoder_sparse_step: 2 }),
  },
  {
    name: "Qwen3 with an attn_factor",
    config: of("qwen3", { head_dim: 16, rope_scaling: { ...yarn, attn_factor: 0.878 } }),
  },
  { name: "Qwen3.5", config: of("qwen3_5_text", hybrid) },
  {
    name: "Qwen3.5 with one tap and YaRN",
    config: of("qwen3_5_text", { ...hybrid, linear_conv_kernel_dim: 1, rope_scaling: yarn }),
  },
  {
    name: "Qwen3.5 with experts and a vision tower",
    stacked: true,
    config: {
      model_type: "qwen3_5_moe",
      text_config: { ...hybrid, ...experts, shared_expert_intermediate_size: 40 },
      vision_config: { depth: 1, hidden_size: 16, intermediate_size: 16, num_heads: 2, out_hidden_size: 48 },
    },
  },
  { name: "Gemma 3", config: of("gemma3_text", { ...gemma, final_logit_softcapping: 2.5 }) },
  {
    name: "Gemma 3 with a vision tower",
    config: {
      model_type: "gemma3",
      text_config: { ...gemma, rope_scaling: { rope_type: "linear", factor: 8 } },
      vision_config: { num_hidden_layers: 1, hidden_size: 16, intermediate_size: 16, num_attention_heads: 2 },
    },
  },
  { name: "Phi-3 with a window", config: of("phi3", { sliding_window: 21 }) },
  {
    name: "Phi-4",
    config: of("phi3", {
      num_attention_heads: 3,
      num_key_value_heads: 1,
      partial_rotary_factor: 0.75,
      ...longRope(6, 128),
    }),
  },
  { name: "Phi-3 past its first length", maxContext: 200, config: of("phi3", longRope(4, 64)) },
  { name: "SmolLM3", config: of("smollm3", { use_sliding_window: true, sliding_window: 17 }) },
];

/** Attention heads whose size is not a multiple of 8, which are padded as they load. */
export const ODD_HEAD_CASES = [
  { name: "Llama with heads of 100", config: of("llama", { head_dim: 100, attention_bias: true }) },
  {
    name: "Qwen3.5 with gated, normed and partly rotated heads of 28",
    config: of("qwen3_5_text", { ...hybrid, head_dim: 28, partial_rotary_factor: 0.5 }),
  },
  { name: "Phi-3 with joined heads of 10", config: of("phi3", { hidden_size: 60 }) },
];
