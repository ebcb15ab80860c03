/** Llama 2 and 3, and the many models that share their layers, such as SmolLM2. */
import { flag, type Family } from "./config.js";
import { attention, decoder, mlp } from "./parts.js";
import { readRotation } from "./rope.js";

export const llama: Family = {
  types: ["llama"],
  defaults: { max_position_embeddings: 2048 },
  describe(config) {
    const { attention_bias, mlp_bias } = config.read({ attention_bias: flag, mlp_bias: flag });
    const rotation = readRotation(config);
    return decoder(config, rotation, (layer) => [
      attention(config, layer, rotation, { bias: attention_bias }),
      mlp(config, layer, { bias: mlp_bias }),
    ]);
  },
};
