/** Phi-3, Phi-3.5 and Phi-4: Llama's layers, with the projections that share an input stored as one matrix. */
import * as v from "valibot";
import type { Projection } from "../spec/spec.js";
import { size, type Family } from "./config.js";
import { attention, decoder, matrix, mlp } from "./parts.js";
import { readRotation, ropeSettings, ropeType } from "./rope.js";

export const phi3: Family = {
  types: ["phi3"],
  defaults: { max_position_embeddings: 4096, original_max_position_embeddings: 4096, rms_norm_eps: 1e-5 },
  describe(config) {
    const { sliding_window: window } = config.read({ sliding_window: v.nullish(size) });
    const settings = ropeSettings(config);
    // Early configs have these names for LongRoPE.
    if (ropeType(settings) === "su" || ropeType(settings) === "yarn") settings.rope_type = "longrope";
    const rotation = readRotation(config, { partial: true, settings });
    return decoder(config, rotation, (layer) => [
      fuse(`${layer}.self_attn.qkv_proj`, attention(config, layer, rotation, { window }), [
        "query",
        "key",
        "value",
      ]),
      fuse(`${layer}.mlp.gate_up_proj`, mlp(config, layer), ["gate", "up"]),
    ]);
  },
};

/** Makes these projections of `body` consecutive rows of one module's matrix. */
function fuse<Key extends string, Body extends Record<Key, Projection>>(
  module: string,
  body: Body,
  keys: Key[],
): Body {
  const shapes = keys.map((key) => body[key].weight.shape as [number, number]);
  const total = shapes.reduce((sum, [rows]) => sum + rows, 0);
  const whole = matrix(`${module}.weight`, total, shapes[0]![1]);
  let end = 0;
  const fused = keys.map((key, index) => [
    key,
    { weight: { ...whole, part: [end, (end += shapes[index]![0])] } },
  ]);
  return { ...body, ...Object.fromEntries(fused) } as Body;
}
