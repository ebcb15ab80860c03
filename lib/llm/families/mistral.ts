/** Mistral: Llama's layers with a sliding window. Ministral's `layer_types` gives the window to only some. */
import * as v from "valibot";
import { size, type Family } from "./config.js";
import { attention, decoder, mlp, slidingWindows } from "./parts.js";
import { readRotation } from "./rope.js";

export const mistral: Family = {
  types: ["mistral", "ministral"],
  defaults: { num_key_value_heads: 8, max_position_embeddings: 131_072, sliding_window: 4096 },
  describe(config) {
    const { sliding_window } = config.read({ sliding_window: v.nullable(size) });
    const windows = slidingWindows(config, sliding_window, () => true);
    const rotation = readRotation(config);
    return decoder(config, rotation, (layer, index) => [
      attention(config, layer, rotation, { window: windows[index] }),
      mlp(config, layer),
    ]);
  },
};
