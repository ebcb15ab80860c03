/** Qwen3, dense and as a mixture of experts: Llama's layers with norms on each head's queries and keys. */
import * as v from "valibot";
import { flag, size, type Family } from "./config.js";
import { attention, decoder, mixture, mlp, switchedWindow } from "./parts.js";
import { lateWindows, qwen2 } from "./qwen2.js";
import { readRotation } from "./rope.js";

export const qwen3: Family = {
  types: ["qwen3"],
  defaults: { ...qwen2.defaults, head_dim: 128 },
  describe(config) {
    const { attention_bias: bias } = config.read({ attention_bias: flag });
    const windows = lateWindows(config);
    const rotation = readRotation(config);
    return decoder(config, rotation, (layer, index) => [
      attention(config, layer, rotation, { bias, normOffset: 0, window: windows[index] }),
      mlp(config, layer),
    ]);
  },
};

export const qwen3Moe: Family = {
  types: ["qwen3_moe"],
  defaults: {
    ...qwen2.defaults,
    num_key_value_heads: 4,
    moe_intermediate_size: 768,
    num_experts: 128,
    num_experts_per_tok: 8,
  },
  describe(config) {
    const { attention_bias: bias, ...sparsity } = config.read({
      attention_bias: flag,
      decoder_sparse_step: v.nullish(size, 1),
      mlp_only_layers: v.nullish(v.array(v.number()), []),
    });
    const hasExperts = (index: number) =>
      !sparsity.mlp_only_layers.includes(index) && (index + 1) % sparsity.decoder_sparse_step === 0;
    const window = switchedWindow(config);
    const rotation = readRotation(config);
    return decoder(config, rotation, (layer, index) => [
      attention(config, layer, rotation, { bias, normOffset: 0, window }),
      hasExperts(index) ? mixture(config, layer) : mlp(config, layer),
    ]);
  },
};
