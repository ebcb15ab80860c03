/** A GGUF file's rotary embedding, as the `rope_parameters` of a config. */
import * as v from "valibot";
import { REAL, SIZE, type Metadata } from "./metadata.js";

/** The tensors that hold one divisor for each rotary frequency. */
export const ROPE_TENSORS = {
  divisors: "rope_freqs.weight",
  short_factor: "rope_factors_short.weight",
  long_factor: "rope_factors_long.weight",
};

export type RopeFactors = Partial<Record<keyof typeof ROPE_TENSORS, number[]>>;

export const DEFAULT_ROPE_BASE = 10_000;

function scalingOf(keys: Metadata, { divisors, ...longRope }: RopeFactors, positions: number) {
  const type = keys.get("scaling.type", v.string()) ?? "linear";
  const types = ["none", "linear", "yarn", "longrope"];
  if (!types.includes(type)) throw keys.unsupported(`the rope scaling "${type}"`, types);
  // As in llama.cpp, a factor of 0 means none.
  const given = keys.get("scaling.factor", REAL) ?? keys.get("scale_linear", REAL);
  const factor = (type !== "none" && given) || 1;
  const trained = keys.get("scaling.original_context_length", SIZE) ?? positions;
  const isLongRope = Object.keys(longRope).length > 0;
  if ([!!divisors, isLongRope, factor !== 1].filter(Boolean).length > 1)
    throw keys.unsupported("two kinds of rope scaling at once");

  if (isLongRope) {
    return {
      rope_type: "longrope",
      ...longRope,
      original_max_position_embeddings: trained,
      factor: positions / trained,
      attention_factor: keys.get("scaling.attn_factor", REAL) ?? 1,
    };
  }
  keys.expect("scaling.attn_factor", 1);
  if (divisors) return { rope_type: "divisors", divisors };
  if (factor === 1) return { rope_type: "default" };
  if (type !== "yarn") return { rope_type: "linear", factor };
  keys.expect("scaling.yarn_ext_factor", 1);
  return {
    rope_type: "yarn",
    factor,
    original_max_position_embeddings: trained,
    attention_factor: keys.get("scaling.yarn_attn_factor", REAL),
    beta_fast: keys.get("scaling.yarn_beta_fast", REAL),
    beta_slow: keys.get("scaling.yarn_beta_slow", REAL),
    truncate: keys.get("scaling.yarn_truncate", v.boolean()),
  };
}

/** `keys` is the architecture's `rope` section. */
export function ropeParameters(keys: Metadata, factors: RopeFactors, positions: number) {
  return {
    ...scalingOf(keys, factors, positions),
    rope_theta: keys.get("freq_base", REAL) ?? DEFAULT_ROPE_BASE,
  };
}
