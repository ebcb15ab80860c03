/** What llama.cpp's converter does to the checkpoints of each family. */

/** From the name of a layer's tensor in the file to its name in `transformers`. */
export type Names = Readonly<Record<string, string>>;

export interface Architecture {
  readonly modelType: string;
  /** An attention layer's own tensors. */
  readonly attention: Names;
  /** A Gated DeltaNet layer's, for a family that has such layers. */
  readonly delta?: Names;
  /** Those of both kinds of layer. */
  readonly layer: Names;
  /** Whether rows i and i + d/2 of each Q and K head have become rows 2i and 2i + 1. */
  readonly interleavesRotary?: boolean;
  /** Whether 1 has been added to the weights of the norms. */
  readonly shiftsNorms?: boolean;
}

const withSuffix = (suffix: string, names: Names): Names =>
  Object.fromEntries(Object.entries(names).map(([from, to]) => [from + suffix, to + suffix]));
const weights = (names: Names) => withSuffix(".weight", names);
const biases = (names: Names) => withSuffix(".bias", names);

const QKV = { attn_q: "self_attn.q_proj", attn_k: "self_attn.k_proj", attn_v: "self_attn.v_proj" };
const OUTPUT = { attn_output: "self_attn.o_proj" };
const PROJECTIONS = { ...QKV, ...OUTPUT };
const NORMED_ATTENTION = {
  ...weights({ ...PROJECTIONS, attn_q_norm: "self_attn.q_norm", attn_k_norm: "self_attn.k_norm" }),
  ...biases(PROJECTIONS),
};

const NORMS = { attn_norm: "input_layernorm", ffn_norm: "post_attention_layernorm" };
const MLP = { ffn_gate: "mlp.gate_proj", ffn_up: "mlp.up_proj", ffn_down: "mlp.down_proj" };
/** The file stacks all experts in one tensor. `#` stands for an expert's index. */
const EXPERTS = {
  ffn_gate_inp: "mlp.gate",
  ffn_gate_exps: "mlp.experts.#.gate_proj",
  ffn_up_exps: "mlp.experts.#.up_proj",
  ffn_down_exps: "mlp.experts.#.down_proj",
};
const SHARED_EXPERT = {
  ffn_gate_inp_shexp: "mlp.shared_expert_gate",
  ffn_gate_shexp: "mlp.shared_expert.gate_proj",
  ffn_up_shexp: "mlp.shared_expert.up_proj",
  ffn_down_shexp: "mlp.shared_expert.down_proj",
};

const LLAMA = {
  attention: { ...weights(PROJECTIONS), ...biases(PROJECTIONS) },
  layer: { ...weights({ ...NORMS, ...MLP }), ...biases(MLP) },
  interleavesRotary: true,
};

const qwen35 = (modelType: string, feedForward: Names): Architecture => ({
  modelType,
  attention: NORMED_ATTENTION,
  delta: {
    ...weights({
      attn_qkv: "linear_attn.in_proj_qkv",
      attn_gate: "linear_attn.in_proj_z",
      ssm_alpha: "linear_attn.in_proj_a",
      ssm_beta: "linear_attn.in_proj_b",
      ssm_conv1d: "linear_attn.conv1d",
      ssm_norm: "linear_attn.norm",
      ssm_out: "linear_attn.out_proj",
    }),
    ssm_a: "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
  },
  layer: weights({ attn_norm: NORMS.attn_norm, post_attention_norm: NORMS.ffn_norm, ...feedForward }),
  shiftsNorms: true,
});

/** By `general.architecture`. Mistral's files are `llama` too. */
export const ARCHITECTURES: ReadonlyMap<string, Architecture> = new Map(
  Object.entries<Architecture>({
    llama: { modelType: "llama", ...LLAMA },
    smollm3: { modelType: "smollm3", ...LLAMA },
    qwen2: {
      modelType: "qwen2",
      attention: { ...weights(PROJECTIONS), ...biases(QKV) },
      layer: weights({ ...NORMS, ...MLP }),
    },
    qwen3: { modelType: "qwen3", attention: NORMED_ATTENTION, layer: weights({ ...NORMS, ...MLP }) },
    qwen3moe: {
      modelType: "qwen3_moe",
      attention: NORMED_ATTENTION,
      layer: weights({ ...NORMS, ...EXPERTS }),
    },
    qwen35: qwen35("qwen3_5_text", MLP),
    qwen35moe: qwen35("qwen3_5_moe_text", { ...EXPERTS, ...SHARED_EXPERT }),
    gemma3: {
      modelType: "gemma3_text",
      attention: NORMED_ATTENTION,
      layer: weights({
        attn_norm: "input_layernorm",
        post_attention_norm: "post_attention_layernorm",
        ffn_norm: "pre_feedforward_layernorm",
        post_ffw_norm: "post_feedforward_layernorm",
        ...MLP,
      }),
      shiftsNorms: true,
    },
    phi3: {
      modelType: "phi3",
      attention: weights({ attn_qkv: "self_attn.qkv_proj", ...OUTPUT }),
      layer: weights({ ...NORMS, ffn_up: "mlp.gate_up_proj", ffn_down: "mlp.down_proj" }),
    },
  }),
);

export const OUTER_NAMES = weights({ token_embd: "embed_tokens", output_norm: "norm", output: "lm_head" });

/** The multi-token prediction (MTP) head is the file's last layer, with these tensors besides a layer's usual ones. */
export const PREDICTOR_NAMES = weights({
  "nextn.eh_proj": "mtp.fc",
  "nextn.enorm": "mtp.pre_fc_norm_embedding",
  "nextn.hnorm": "mtp.pre_fc_norm_hidden",
  "nextn.shared_head_norm": "mtp.norm",
});
