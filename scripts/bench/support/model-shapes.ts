/** The `config.json` of well-known models, as far as it decides their shapes and arithmetic. */

export interface TextConfig {
  vocab_size: number;
  hidden_size: number;
  intermediate_size: number;
  num_hidden_layers: number;
  num_attention_heads: number;
  num_key_value_heads: number;
  head_dim: number;
  tie_word_embeddings: boolean;
  layer_types?: string[];
  linear_num_key_heads?: number;
  linear_num_value_heads?: number;
  linear_key_head_dim?: number;
  linear_value_head_dim?: number;
  linear_conv_kernel_dim?: number;
  num_experts?: number;
  moe_intermediate_size?: number;
  dflash_config?: { target_layer_ids: number[]; mask_token_id: number };
  [field: string]: unknown;
}

export type Config =
  | { model_type: "qwen3_5"; text_config: TextConfig; tie_word_embeddings: boolean }
  | (TextConfig & { model_type: "qwen3" | "qwen3_moe" | "llama" });

/** Qwen3.5-0.8B, with any changes. */
export function qwen35(changes: Partial<TextConfig> = {}): Config {
  const layers = changes.num_hidden_layers ?? 24;
  const text_config = {
    model_type: "qwen3_5_text",
    vocab_size: 248320,
    hidden_size: 1024,
    intermediate_size: 3584,
    num_hidden_layers: layers,
    layer_types: Array.from({ length: layers }, (_, i) =>
      i % 4 === 3 ? "full_attention" : "linear_attention",
    ),
    num_attention_heads: 8,
    num_key_value_heads: 2,
    head_dim: 256,
    linear_num_key_heads: 16,
    linear_num_value_heads: 16,
    linear_key_head_dim: 128,
    linear_value_head_dim: 128,
    linear_conv_kernel_dim: 4,
    mtp_num_hidden_layers: 1,
    max_position_embeddings: 262144,
    rope_parameters: {
      rope_type: "default",
      rope_theta: 1e7,
      partial_rotary_factor: 0.25,
      mrope_section: [11, 11, 10],
      mrope_interleaved: true,
    },
    tie_word_embeddings: true,
    ...changes,
  };
  return { model_type: "qwen3_5", text_config, tie_word_embeddings: text_config.tie_word_embeddings };
}

/** Qwen3-0.6B, with any changes. */
export function qwen3(changes: Partial<TextConfig> = {}): Config {
  return {
    model_type: "qwen3",
    vocab_size: 151936,
    hidden_size: 1024,
    intermediate_size: 3072,
    num_hidden_layers: 28,
    num_attention_heads: 16,
    num_key_value_heads: 8,
    head_dim: 128,
    max_position_embeddings: 40960,
    rope_theta: 1e6,
    tie_word_embeddings: true,
    ...changes,
  };
}

/** Llama-3.2-1B, with any changes. */
export function llama(changes: Partial<TextConfig> = {}): Config {
  return {
    model_type: "llama",
    vocab_size: 128256,
    hidden_size: 2048,
    intermediate_size: 8192,
    num_hidden_layers: 16,
    num_attention_heads: 32,
    num_key_value_heads: 8,
    head_dim: 64,
    max_position_embeddings: 131072,
    rms_norm_eps: 1e-5,
    rope_theta: 5e5,
    rope_scaling: {
      rope_type: "llama3",
      factor: 32,
      low_freq_factor: 1,
      high_freq_factor: 4,
      original_max_position_embeddings: 8192,
    },
    tie_word_embeddings: true,
    ...changes,
  };
}

export const MODEL_SHAPES = {
  "Qwen3.5-0.8B": qwen35(),
  "Llama-3.2-1B": llama(),
  "Qwen3-0.6B": qwen3(),
  "SmolLM2-135M": llama({
    vocab_size: 49152,
    hidden_size: 576,
    intermediate_size: 1536,
    num_hidden_layers: 30,
    num_attention_heads: 9,
    num_key_value_heads: 3,
    rope_theta: 1e5,
    rope_scaling: null,
  }),
  "Qwen3.5-4B": qwen35({
    hidden_size: 2560,
    intermediate_size: 9216,
    num_hidden_layers: 32,
    num_attention_heads: 16,
    num_key_value_heads: 4,
    linear_num_value_heads: 32,
  }),
};

/** Benchmarks take these only by name, since they need 16 to 61 GB. */
export const LARGE_SHAPES = {
  "Llama-3.1-8B": llama({
    hidden_size: 4096,
    intermediate_size: 14336,
    num_hidden_layers: 32,
    head_dim: 128,
    tie_word_embeddings: false,
  }),
  "Qwen3.5-27B": qwen35({
    hidden_size: 5120,
    intermediate_size: 17408,
    num_hidden_layers: 64,
    num_attention_heads: 24,
    num_key_value_heads: 4,
    linear_num_value_heads: 48,
    tie_word_embeddings: false,
  }),
  "Qwen3-30B-A3B": qwen3({
    model_type: "qwen3_moe",
    hidden_size: 2048,
    intermediate_size: 6144,
    num_hidden_layers: 48,
    num_attention_heads: 32,
    num_key_value_heads: 4,
    num_experts: 128,
    num_experts_per_tok: 8,
    moe_intermediate_size: 768,
    norm_topk_prob: true,
    tie_word_embeddings: false,
  }),
};

export function shapeNamed(name: string): Config {
  const shapes: Record<string, Config> = { ...MODEL_SHAPES, ...LARGE_SHAPES };
  if (Object.hasOwn(shapes, name)) return shapes[name]!;
  throw new Error(`The models are ${Object.keys(shapes).join(", ")}.`);
}
