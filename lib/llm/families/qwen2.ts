/** Qwen2 and Qwen2.5: Llama's layers with biases on the queries, keys and values. */
import * as v from "valibot";
import type { Config, Family } from "./config.js";
import { attention, decoder, mlp, slidingWindows, switchedWindow } from "./parts.js";
import { readRotation } from "./rope.js";

export const qwen2: Family = {
  types: ["qwen2"],
  defaults: { num_key_value_heads: 32, max_position_embeddings: 32_768, sliding_window: 4096 },
  describe(config) {
    const windows = lateWindows(config);
    const rotation = readRotation(config);
    return decoder(config, rotation, (layer, index) => [
      attention(config, layer, rotation, { bias: true, outputBias: false, window: windows[index] }),
      mlp(config, layer),
    ]);
  },
};

/** With the window switched on, the layers from `max_window_layers` on use it. */
export function lateWindows(config: Config): (number | undefined)[] {
  const { max_window_layers: first } = config.read({ max_window_layers: v.nullish(v.number(), 28) });
  return slidingWindows(config, switchedWindow(config), (index) => index >= first);
}
