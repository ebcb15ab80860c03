/** The frequencies of rotary position embeddings. */
import * as v from "valibot";

const positive = v.pipe(v.number(), v.gtValue(0));
const common = { rope_theta: positive, partial_rotary_factor: v.pipe(positive, v.maxValue(1)) };

export const RopeSchema = v.variant("rope_type", [
  v.object({ ...common, rope_type: v.literal("default") }),
  v.object({ ...common, rope_type: v.literal("linear"), factor: positive }),
  v.object({
    ...common,
    rope_type: v.literal("llama3"),
    factor: positive,
    low_freq_factor: positive,
    high_freq_factor: positive,
    original_max_position_embeddings: positive,
  }),
]);

export const ROPE_TYPES: unknown[] = RopeSchema.options.map(({ entries }) => entries.rope_type.literal);

/** Radians per position for each pair of `rotated` dimensions, rounded where `transformers` rounds them. */
export function ropeFrequencies(rope: v.InferOutput<typeof RopeSchema>, rotated: number): number[] {
  return Array.from({ length: rotated / 2 }, (_, pair) => {
    const frequency = Math.fround(1 / Math.fround(rope.rope_theta ** Math.fround((2 * pair) / rotated)));
    if (rope.rope_type === "default") return frequency;
    if (rope.rope_type === "linear") return frequency / rope.factor;
    // Llama 3 scaling: high frequencies are kept, low ones are divided by `factor`, and a linear ramp lies between.
    const turns = (rope.original_max_position_embeddings * frequency) / (2 * Math.PI);
    const ramp = (turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor);
    const kept = ramp > 0 ? Math.min(ramp, 1) : 0;
    return frequency * (kept + (1 - kept) / rope.factor);
  });
}
