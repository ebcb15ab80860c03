/**
 * Gemma 3's text model. Most layers attend within a sliding window, with RoPE settings of their own. Each block has a
 * norm before and after it, and norms are stored as offsets from 1.
 */
import * as v from "valibot";
import type { Layer } from "../spec/spec.js";
import { flag, positive, size, type Family } from "./config.js";
import { activationOf, attention, mlp, norm, slidingWindows } from "./parts.js";
import { readRotation } from "./rope.js";

const settings = v.nullish(v.looseObject({}), {});

export const gemma3: Family = {
  types: ["gemma3", "gemma3_text"],
  // The configs of the multimodal models leave out whatever equals these.
  defaults: {
    vocab_size: 262_208,
    hidden_size: 2304,
    intermediate_size: 9216,
    num_hidden_layers: 26,
    num_attention_heads: 8,
    num_key_value_heads: 4,
    head_dim: 256,
    hidden_activation: "gelu_pytorch_tanh",
    max_position_embeddings: 131_072,
    tie_word_embeddings: true,
  },
  describe(config) {
    config.refuse("attn_logit_softcapping", "use_bidirectional_attention");
    const values = config.read({
      attention_bias: flag,
      query_pre_attn_scalar: v.nullish(positive, 256),
      final_logit_softcapping: v.nullish(positive),
      sliding_window: v.optional(v.nullable(size), 4096),
      sliding_window_pattern: v.nullish(size, 6),
      rope_theta: v.nullish(positive, 1e6),
      rope_local_base_freq: v.nullish(positive, 1e4),
      rope_scaling: settings,
      rope_parameters: v.nullish(
        v.strictObject({ full_attention: settings, sliding_attention: settings }),
        {},
      ),
    });
    const { full_attention: full, sliding_attention: sliding } = values.rope_parameters;
    const global = readRotation(config, {
      settings: { rope_theta: values.rope_theta, ...full, ...values.rope_scaling },
    });
    const local = readRotation(config, { settings: { rope_theta: values.rope_local_base_freq, ...sliding } });
    const slides = (index: number) => (index + 1) % values.sliding_window_pattern !== 0;
    const activation = activationOf(config, "hidden_activation");
    const hidden = config.common.hidden_size;

    const layers = slidingWindows(config, values.sliding_window, slides).map((window, index): Layer => {
      const name = `layers.${index}`;
      const layerNorm = (part: string) => norm(`${name}.${part}_layernorm`, hidden, 1);
      const options = { bias: values.attention_bias, normOffset: 1, window };
      const mixer = attention(config, name, window ? local : global, options);
      return {
        mixer: {
          norm: layerNorm("input"),
          body: { ...mixer, scale: values.query_pre_attn_scalar ** -0.5 },
          normAfter: layerNorm("post_attention"),
        },
        feedForward: {
          norm: layerNorm("pre_feedforward"),
          body: mlp(config, name, { activation }),
          normAfter: layerNorm("post_feedforward"),
        },
      };
    });
    return {
      layers,
      norm: norm("norm", hidden, 1),
      context: global.context,
      overflowsFloat16: true,
      embeddingScale: Math.sqrt(hidden),
      softCap: values.final_logit_softcapping ?? undefined,
    };
  },
};
