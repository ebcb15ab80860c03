/** Turns a model's config into its spec, through the family that its `model_type` names. */
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { EMBEDDING, LM_HEAD, type ModelSpec } from "../spec/spec.js";
import { Config, unsupportedModel } from "./config.js";
import { gemma3 } from "./gemma3.js";
import { llama } from "./llama.js";
import { mistral } from "./mistral.js";
import { matrix } from "./parts.js";
import { phi3 } from "./phi3.js";
import { qwen2 } from "./qwen2.js";
import { qwen3, qwen3Moe } from "./qwen3.js";
import { qwen3_5, qwen3_5Moe } from "./qwen3_5.js";
import { smollm3 } from "./smollm3.js";

const FAMILIES = [llama, mistral, qwen2, qwen3, qwen3Moe, qwen3_5, qwen3_5Moe, gemma3, phi3, smollm3];

export const stopTokens = v.nullish(v.union([v.number(), v.array(v.number())]), []);

/** A multimodal model keeps the keys of its language model under `text_config`. */
const OuterSchema = v.looseObject({
  model_type: v.string(),
  text_config: v.nullish(v.looseObject({})),
  tie_word_embeddings: v.nullish(v.boolean()),
  eos_token_id: stopTokens,
});

/** `json` is what config.json holds, and `source` names it in errors. */
export function describeModel(json: unknown, source: string, wantedContext?: number): ModelSpec {
  const outer = checkShape(json, OuterSchema, source, "INVALID_FILE");
  const family = FAMILIES.find(({ types }) => types.includes(outer.model_type));
  if (!family) {
    const known = FAMILIES.flatMap(({ types }) => types).join(", ");
    throw unsupportedModel(source, `the model type "${outer.model_type}"`, known);
  }
  const config = new Config({ ...family.defaults, ...(outer.text_config ?? outer) }, source, wantedContext);
  // `transformers` applies these two keys to every family.
  config.refuse("per_layer_config");
  const text = config.read({ is_causal: v.nullish(v.boolean(), true), eos_token_id: stopTokens });
  if (!text.is_causal) throw config.unsupported("is_causal false", "causal models");

  const { vocab_size: vocabulary, hidden_size: hidden, rms_norm_eps: epsilon } = config.common;
  const embedding = matrix(EMBEDDING, vocabulary, hidden);
  // `transformers` reads the outer flag for a multimodal model, and the inner one for its text part alone.
  const isTied = outer.tie_word_embeddings || config.common.tie_word_embeddings;
  return {
    ...{ family: outer.model_type, hidden, vocabulary, epsilon, embedding },
    ...family.describe(config),
    head: isTied ? embedding : { ...embedding, name: LM_HEAD },
    stopTokens: [...new Set([outer.eos_token_id, text.eos_token_id].flat())],
  };
}
