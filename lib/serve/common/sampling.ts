/** The sampling fields, which the dialects share. Those that OpenAI's API lacks are spelt as in vLLM. */
import * as v from "valibot";
import { numberIn, wholeFrom } from "../../base/arguments.js";
import { COMPRESS_RULES, type Compression } from "../../llm/compress/options.js";
import { GENERATE_RULES as RULES, type GenerateOptions } from "../../llm/sampling/options.js";
import { Flag, ruled } from "./fields.js";
import type { SamplingRequest } from "./request.js";

// Every token is compared with every stop string.
const MAX_STOPS = 32;
const MAX_STOP_LENGTH = 256;

const StopString = v.pipe(v.string(), v.nonEmpty(), v.maxLength(MAX_STOP_LENGTH));

export const Stop = v.optional(
  v.message(
    v.union([StopString, v.pipe(v.array(StopString), v.maxLength(MAX_STOPS))]),
    `must be a string of 1 to ${MAX_STOP_LENGTH} characters, or a list of at most ${MAX_STOPS}`,
  ),
);

export const MaxTokens = ruled(RULES.maxTokens);

export const SAMPLING = {
  temperature: ruled(numberIn(0, 2)),
  top_p: ruled(RULES.topP),
  // -1, like 0, is no limit.
  top_k: ruled(wholeFrom(-1)),
  min_p: ruled(RULES.minP),
  repetition_penalty: ruled(RULES.repetitionPenalty),
  presence_penalty: ruled(RULES.presencePenalty),
  frequency_penalty: ruled(RULES.frequencyPenalty),
  logit_bias: ruled<GenerateOptions["logitBias"]>(RULES.logitBias),
  // The API's seeds have 64 bits, which is more than the library's rule allows.
  seed: ruled([RULES.seed[0], Number.isInteger]),
  stop_token_ids: ruled<number[]>(RULES.stopTokens),
  ignore_eos: v.optional(Flag),
  compress: ruled<Compression>(COMPRESS_RULES.compress),
};

type SamplingFields = v.InferOutput<v.StrictObjectSchema<typeof SAMPLING, undefined>>;

/** `others` are the options that each dialect spells in its own way. */
export function samplingOf(body: SamplingFields, others: GenerateOptions): SamplingRequest {
  const { top_k, seed } = body;
  const options = {
    temperature: body.temperature,
    topP: body.top_p,
    topK: top_k && Math.max(top_k, 0),
    minP: body.min_p,
    repetitionPenalty: body.repetition_penalty,
    presencePenalty: body.presence_penalty,
    frequencyPenalty: body.frequency_penalty,
    logitBias: body.logit_bias,
    seed: seed && seed % Number.MAX_SAFE_INTEGER,
    ...others,
  };
  return { options, stopTokens: body.stop_token_ids, ignoreEos: body.ignore_eos, compress: body.compress };
}

/**
 * Prefix reuse shows in `usage` and in the timing, so it could tell one user how another's prompt began. Only requests
 * that agree on all three of these get the same key, and so share cached prefixes.
 */
export const cacheKeyOf = (user?: string, safetyIdentifier?: string, promptCacheKey?: string) =>
  JSON.stringify([user, safetyIdentifier, promptCacheKey]);
