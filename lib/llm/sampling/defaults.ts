/** A model's own sampling settings: its generation_config.json, read as `transformers` reads it. */
import * as v from "valibot";
import type { Rule } from "../../base/arguments.js";
import { checkShape } from "../../base/document.js";
import { FILES } from "../checkpoint/files.js";
import { GENERATE_RULES, type SamplingDefaults } from "./options.js";

/** What `transformers` uses for a model that samples and has no `top_k`. */
const IMPLIED_TOP_K = 50;

const setting = ([expected, holds]: Rule) => v.nullish(v.custom<number>(holds, `It must be ${expected}.`));

const GenerationConfig = v.object({
  do_sample: v.nullish(v.boolean()),
  temperature: setting(GENERATE_RULES.temperature),
  // Files written for vLLM have -1 for no limit.
  top_k: setting(["a whole number", Number.isSafeInteger]),
  top_p: setting(GENERATE_RULES.topP),
  min_p: setting(GENERATE_RULES.minP),
  repetition_penalty: setting(GENERATE_RULES.repetitionPenalty),
});

/** `json` is the parsed file, or undefined for a model that has none. */
export function samplingDefaultsOf(json: unknown): SamplingDefaults {
  const config = checkShape(json ?? {}, GenerationConfig, FILES.generation, "INVALID_FILE");
  const samples = config.do_sample ?? false;
  return {
    samples,
    temperature: config.temperature ?? undefined,
    topK: Math.max(0, config.top_k ?? (samples ? IMPLIED_TOP_K : 0)),
    topP: config.top_p ?? undefined,
    minP: config.min_p ?? undefined,
    repetitionPenalty: config.repetition_penalty ?? undefined,
  };
}
