/** SmolLM3: Llama's layers, with no position embedding in every fourth. */
import * as v from "valibot";
import { flag, size, type Family } from "./config.js";
import { attention, decoder, mlp, slidingWindows, switchedWindow } from "./parts.js";
import { readRotation } from "./rope.js";

export const smollm3: Family = {
  types: ["smollm3"],
  defaults: {
    num_key_value_heads: 4,
    max_position_embeddings: 32_768,
    rope_theta: 2e6,
    tie_word_embeddings: true,
  },
  describe(config) {
    const values = config.read({
      attention_bias: flag,
      mlp_bias: flag,
      no_rope_layer_interval: v.nullish(size, 4),
    });
    // Despite its name, this list has a 1 for each layer that does use RoPE.
    const rotates = config.perLayer("no_rope_layers", [0, 1], (index) =>
      (index + 1) % values.no_rope_layer_interval ? 1 : 0,
    );
    const windows = slidingWindows(config, switchedWindow(config), (index) => !rotates[index]);
    const rotation = readRotation(config);
    return decoder(config, rotation, (layer, index) => [
      {
        ...attention(config, layer, rotation, { bias: values.attention_bias, window: windows[index] }),
        rope: rotates[index] ? rotation.rope : undefined,
      },
      mlp(config, layer, { bias: values.mlp_bias }),
    ]);
  },
};
