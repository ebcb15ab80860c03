/**
 * Qwen3.5, dense and as a mixture of experts. Most layers are Gated DeltaNet, and the others have gated attention.
 * Norms are stored as offsets from 1, except for the one inside DeltaNet.
 */
import * as v from "valibot";
import type { DeltaNet, Network } from "../spec/spec.js";
import { flag, size, type Config, type Family } from "./config.js";
import * as parts from "./parts.js";
import { readRotation } from "./rope.js";

const DEFAULTS = { head_dim: 256, max_position_embeddings: 32_768, partial_rotary_factor: 0.25 };

export const qwen3_5: Family = {
  types: ["qwen3_5", "qwen3_5_text"],
  defaults: { ...DEFAULTS, num_key_value_heads: 4 },
  describe: (config) => hybrid(config, (layer) => parts.mlp(config, layer)),
};

export const qwen3_5Moe: Family = {
  types: ["qwen3_5_moe", "qwen3_5_moe_text"],
  defaults: {
    ...DEFAULTS,
    num_key_value_heads: 2,
    moe_intermediate_size: 512,
    shared_expert_intermediate_size: 512,
    num_experts: 256,
    num_experts_per_tok: 8,
  },
  describe(config) {
    const sharedMlp = parts.mlps(config, { widthKey: "shared_expert_intermediate_size" });
    return hybrid(config, (layer) => ({
      ...parts.mixture(config, layer),
      renormalizes: true,
      shared: {
        mlp: sharedMlp(`${layer}.mlp.shared_expert`),
        gate: parts.projection(`${layer}.mlp.shared_expert_gate`, 1, config.common.hidden_size),
      },
    }));
  },
};

function hybrid(config: Config, feedForward: (layer: string) => parts.Bodies[1]): Network {
  const { attention_bias: bias, full_attention_interval: interval } = config.read({
    attention_bias: flag,
    full_attention_interval: v.nullish(size, 4),
  });
  // The convolution has the same activation as the MLP.
  if (parts.activationOf(config) !== "silu")
    throw config.unsupported("another hidden_act", "silu in this family");
  const [full, linear] = ["full_attention", "linear_attention"];
  const types = config.perLayer("layer_types", [full, linear], (index) =>
    (index + 1) % interval ? linear : full,
  );
  const rotation = readRotation(config, { partial: true });
  const bodies = (layer: string, type: string): parts.Bodies => [
    type === linear
      ? deltaNet(config, `${layer}.linear_attn`)
      : parts.attention(config, layer, rotation, { bias, normOffset: 1, gated: true }),
    feedForward(layer),
  ];
  const hidden = config.common.hidden_size;
  return {
    ...parts.decoder(config, rotation, (layer, index) => bodies(layer, types[index]!), 1),
    predictor: {
      embeddingNorm: parts.norm("mtp.pre_fc_norm_embedding", hidden, 1),
      hiddenNorm: parts.norm("mtp.pre_fc_norm_hidden", hidden, 1),
      join: parts.matrix("mtp.fc.weight", hidden, 2 * hidden),
      layer: parts.preNormLayer(config, "mtp.layers.0", bodies("mtp.layers.0", full), 1),
      norm: parts.norm("mtp.norm", hidden, 1),
    },
  };
}

function deltaNet(config: Config, name: string): DeltaNet {
  const sizeOf = (key: string, fallback: number) =>
    config.atMost(key, config.read({ [key]: v.nullish(size, fallback) })[key]!, 256);
  const [keyHeads, valueHeads] = [sizeOf("linear_num_key_heads", 16), sizeOf("linear_num_value_heads", 32)];
  const [keySize, valueSize] = [sizeOf("linear_key_head_dim", 128), sizeOf("linear_value_head_dim", 128)];
  const taps = sizeOf("linear_conv_kernel_dim", 4);
  if (valueHeads % keyHeads !== 0)
    throw config.invalid(`${keyHeads} key heads do not divide ${valueHeads} value heads`);
  const hidden = config.common.hidden_size;
  const width = valueHeads * valueSize;
  const channels = 2 * keyHeads * keySize + width;
  return {
    kind: "delta",
    ...{ keyHeads, valueHeads, keySize, valueSize, taps },
    input: parts.projection(`${name}.in_proj_qkv`, channels, hidden),
    convolution: parts.constant(`${name}.conv1d.weight`, channels, 1, taps),
    beta: parts.projection(`${name}.in_proj_b`, valueHeads, hidden),
    step: parts.projection(`${name}.in_proj_a`, valueHeads, hidden),
    stepBias: parts.constant(`${name}.dt_bias`, valueHeads),
    logRate: parts.constant(`${name}.A_log`, valueHeads),
    norm: parts.norm(`${name}.norm`, valueSize),
    gate: parts.projection(`${name}.in_proj_z`, width, hidden),
    output: parts.projection(`${name}.out_proj`, hidden, width),
  };
}
