/** Rotary position embedding (RoPE): its frequencies under each kind of scaling, and the context that they allow. */
import * as v from "valibot";
import { invalidArgument } from "../../base/arguments.js";
import { checkShape } from "../../base/document.js";
import type { Rope } from "../spec/spec.js";
import { positive, type Config } from "./config.js";

const DEFAULT_CONTEXT = 16_384;
/** Up to here, float32 holds every position exactly. */
const MAX_CONTEXT = 2 ** 24;

const scaling = <Type extends string, Entries extends v.ObjectEntries>(type: Type, entries: Entries) =>
  v.object({
    rope_type: v.literal(type),
    rope_theta: positive,
    partial_rotary_factor: v.pipe(positive, v.maxValue(1)),
    original_max_position_embeddings: positive,
    ...entries,
  });
const optional = v.nullish(v.pipe(v.number(), v.finite(), v.minValue(0)));
const stretch = { factor: v.nullish(positive), attention_factor: v.nullish(positive) };

const ScalingSchema = v.variant("rope_type", [
  scaling("default", {}),
  scaling("linear", { factor: positive }),
  scaling("llama3", { factor: positive, low_freq_factor: positive, high_freq_factor: positive }),
  scaling("yarn", {
    ...stretch,
    beta_fast: optional,
    beta_slow: optional,
    mscale: optional,
    mscale_all_dim: optional,
    truncate: v.optional(v.boolean(), true),
  }),
  scaling("longrope", { ...stretch, short_factor: v.array(positive), long_factor: v.array(positive) }),
  // A GGUF file holds Llama 3's scaling as a divisor for each frequency.
  scaling("divisors", { divisors: v.array(positive) }),
]);
type Scaling = v.InferOutput<typeof ScalingSchema>;

const TYPES: unknown[] = ScalingSchema.options.map(({ entries }) => entries.rope_type.literal);
/**
 * The `mrope` keys place images, and leave text as it is. `attn_factor`, which DeepSeek-R1-0528-Qwen3-8B has, is
 * ignored, as in `transformers`.
 */
const KNOWN_KEYS = new Set([
  ...ScalingSchema.options.flatMap(({ entries }) => Object.keys(entries)),
  ...["type", "finetuned", "attn_factor", "mrope_section", "mrope_interleaved"],
]);

const object = v.nullish(v.looseObject({}));

/** The settings under either of their names. Older configs keep some of them at the top level. */
export function ropeSettings(config: Config): Record<string, unknown> {
  const { rope_scaling, rope_parameters, original_max_position_embeddings, ...older } = config.read({
    rope_scaling: object,
    rope_parameters: object,
    rope_theta: v.nullish(v.number(), 10_000),
    partial_rotary_factor: v.nullish(v.number(), 1),
    original_max_position_embeddings: v.nullish(v.number()),
  });
  const given = rope_scaling ?? rope_parameters;
  return {
    ...older,
    ...given,
    ...(original_max_position_embeddings && { original_max_position_embeddings }),
  };
}

export const ropeType = (settings: Record<string, unknown>): unknown =>
  settings.rope_type ?? settings.type ?? "default";

function readScaling(config: Config, settings: Record<string, unknown>): Scaling {
  const type = ropeType(settings);
  if (!TYPES.includes(type))
    throw config.unsupported(`the rope type ${JSON.stringify(type)}`, TYPES.join(", "));
  const unknown = Object.keys(settings).find((key) => !KNOWN_KEYS.has(key));
  if (unknown) throw config.unsupported(`the rope setting "${unknown}"`, "models without it");
  const defaults = {
    partial_rotary_factor: 1,
    original_max_position_embeddings: config.common.max_position_embeddings,
  };
  return checkShape(
    { ...defaults, ...settings, rope_type: type },
    ScalingSchema,
    config.source,
    "INVALID_FILE",
  );
}

/**
 * YaRN may reach past the config's `max_position_embeddings`. LongRoPE has other frequencies for sequences that are
 * longer than it was first trained on, and a KV cache can hold only one kind, so by default it keeps to that length.
 */
function contextOf({ common, wantedContext }: Config, rope: Scaling): number {
  const original = rope.original_max_position_embeddings;
  const stretched = rope.rope_type === "yarn" ? original * (rope.factor ?? 1) : 0;
  const limit = Math.floor(Math.min(Math.max(common.max_position_embeddings, stretched), MAX_CONTEXT));
  if (wantedContext === undefined)
    return Math.min(limit, DEFAULT_CONTEXT, rope.rope_type === "longrope" ? Math.ceil(original) : Infinity);
  if (wantedContext <= limit) return wantedContext;
  throw invalidArgument("maxContext", `at most ${limit}, the positions that this model has`, wantedContext);
}

const clamp = (value: number) => (value > 0 ? Math.min(value, 1) : 0);
/** Keeps the share `kept` of a frequency, and divides the rest by `factor`. */
const blend = (frequency: number, kept: number, factor: number) => frequency * (kept + (1 - kept) / factor);

function scale(config: Config, rope: Scaling, plain: number[], context: number): Rope {
  const original = rope.original_max_position_embeddings;
  const factor = ("factor" in rope && rope.factor) || config.common.max_position_embeddings / original;
  const dividedBy = (divisors: number[]) => {
    if (divisors.length === plain.length) return plain.map((frequency, pair) => frequency / divisors[pair]!);
    throw config.invalid(`it has ${divisors.length} rope factors for ${plain.length} frequencies`);
  };
  switch (rope.rope_type) {
    case "default":
      return { frequencies: plain, scale: 1 };
    case "linear":
      return { frequencies: plain.map((frequency) => frequency / factor), scale: 1 };
    case "divisors":
      return { frequencies: dividedBy(rope.divisors), scale: 1 };
    case "llama3": {
      // High frequencies are kept, low ones are divided, and a ramp over the number of turns lies between.
      const { low_freq_factor: low, high_freq_factor: high } = rope;
      const kept = (frequency: number) =>
        clamp(((original * frequency) / (2 * Math.PI) - low) / (high - low));
      return { frequencies: plain.map((frequency) => blend(frequency, kept(frequency), factor)), scale: 1 };
    }
    case "yarn": {
      // As for Llama 3, but the ramp runs over the pairs, and attention is sharpened to match.
      const pairWith = (turns: number) =>
        (plain.length * Math.log(original / (2 * Math.PI * turns))) / Math.log(rope.rope_theta);
      const [fast, slow] = [pairWith(rope.beta_fast || 32), pairWith(rope.beta_slow || 1)];
      const first = Math.max(rope.truncate ? Math.floor(fast) : fast, 0);
      const last = Math.min(rope.truncate ? Math.ceil(slow) : slow, 2 * plain.length - 1);
      const kept = (pair: number) => 1 - clamp((pair - first) / (last - first || 0.001));
      const gain = (weight = 1) => 1 + 0.1 * weight * Math.log(Math.max(factor, 1));
      const { mscale, mscale_all_dim: overall } = rope;
      return {
        frequencies: plain.map((frequency, pair) => blend(frequency, kept(pair), factor)),
        scale: rope.attention_factor ?? (mscale && overall ? gain(mscale) / gain(overall) : gain()),
      };
    }
    case "longrope":
      return {
        frequencies: dividedBy(context > original ? rope.long_factor : rope.short_factor),
        scale: rope.attention_factor ?? Math.sqrt(1 + Math.log(Math.max(factor, 1)) / Math.log(original)),
      };
  }
}

export interface Rotation {
  readonly rope: Rope;
  readonly context: number;
}

export interface RotationOptions {
  /** Whether the family reads `partial_rotary_factor`, which leaves the end of each head as it is. */
  readonly partial?: boolean;
  readonly settings?: Record<string, unknown>;
}

export function readRotation(
  config: Config,
  { partial = false, settings = ropeSettings(config) }: RotationOptions = {},
): Rotation {
  const rope = readScaling(config, settings);
  const rotated = Math.floor(config.headSize * (partial ? rope.partial_rotary_factor : 1));
  if (rotated % 2 !== 0 || rotated === 0)
    throw config.invalid(`${rotated} dimensions of a head cannot be rotated in pairs`);
  // Rounded where `transformers` rounds them.
  const plain = Array.from({ length: rotated / 2 }, (_, pair) =>
    Math.fround(1 / Math.fround(rope.rope_theta ** Math.fround((2 * pair) / rotated))),
  );
  const context = contextOf(config, rope);
  return { rope: scale(config, rope, plain, context), context };
}
