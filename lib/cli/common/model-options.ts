/** Flags of the commands that run a language model. The library's rules check them before anything is loaded. */
import { type Command, InvalidArgumentError } from "commander";
import type { Rule } from "../../base/arguments.js";
import { PROMPT_RULES, type ChatOptions } from "../../llm/chat/options.js";
import type { Model } from "../../llm/index.js";
import { GENERATE_RULES as RULES } from "../../llm/sampling/options.js";
import { LOAD_RULES, type LoadOptions } from "../../llm/spec/load-options.js";
import { withTransferProgress } from "./output.js";

export const MODEL_ARGUMENT = "a Hub repo as owner/name, a folder, or a GGUF file";

export function checkFlag<Value>([expected, holds]: Rule, value: Value): Value {
  if (!holds(value)) throw new InvalidArgumentError(`It must be ${expected}.`);
  return value;
}

/** A parser for a flag that takes a number. */
export const numberBy = (rule: Rule) => (text: string) => checkFlag(rule, text.trim() ? Number(text) : NaN);

export const addLoadFlags = (command: Command): Command =>
  command
    .option("--max-context <tokens>", "the most tokens of prompt and answer", numberBy(LOAD_RULES.maxContext))
    .option("--kv-cache <type>", "int8 about halves the KV cache (default: auto)", (type) =>
      checkFlag(LOAD_RULES.kvCache, type),
    )
    .option("--device <name>", "cpu or cuda:N (default: the first GPU, or else the CPU)")
    .option("--drafter <model>", "a DFlash drafter for this model, as a Hub repo or a folder")
    .option("--revision <name>", "a branch, tag or commit on the Hub");

/** The flags that are options of `loadModel`. */
export const loadOptionsOf = ({
  maxContext,
  sequences,
  kvCache,
  device,
  revision,
  drafter,
  scorer,
  group,
}: LoadOptions): LoadOptions => ({
  maxContext,
  sequences,
  kvCache,
  device,
  revision,
  drafter,
  scorer,
  group,
});

export async function loadModelAsFlagged(source: string, flags: LoadOptions): Promise<Model> {
  const { loadModel } = await import("../../llm/index.js");
  return withTransferProgress((onProgress) => loadModel(source, { ...loadOptionsOf(flags), onProgress }));
}

function parseBias(text: string, earlier: Record<string, number> = {}) {
  const [, id, bias] = /^(\d+)=(.+)$/.exec(text) ?? [];
  if (id === undefined)
    throw new InvalidArgumentError("It must be a token id and a number, such as 198=-100.");
  return checkFlag(RULES.logitBias, { ...earlier, [id]: Number(bias) });
}

/** The flags of `generate` and `chat`. Each has the name of the library's option. */
export const addAnswerFlags = (command: Command, maxTokens?: number): Command =>
  command
    .option("--system <text>", "a system message")
    .option("--max-tokens <count>", "the most tokens in an answer", numberBy(RULES.maxTokens), maxTokens)
    .option("--stop <text>", "end before this text; may be repeated", (text, earlier: string[] = []) => [
      ...earlier,
      checkFlag(RULES.stop, text),
    ])
    .option(
      "--reasoning-effort <level>",
      "how much a reasoning model thinks: none, low, medium or high",
      (level) => checkFlag(PROMPT_RULES.reasoningEffort, level),
    )
    .option(
      "--thinking-budget <tokens>",
      "the most tokens of reasoning",
      numberBy(PROMPT_RULES.thinkingBudget),
    )
    .option("--no-speculate", "turn off speculative decoding")
    .optionsGroup("Sampling (default: the model's own settings):")
    .option("--temperature <number>", "0 takes the likeliest token", numberBy(RULES.temperature))
    .option("--top-k <count>", "draw from this many of the likeliest tokens", numberBy(RULES.topK))
    .option(
      "--top-p <share>",
      "draw from the likeliest tokens that have this much probability",
      numberBy(RULES.topP),
    )
    .option(
      "--min-p <share>",
      "draw from the tokens that have this share of the likeliest one's probability",
      numberBy(RULES.minP),
    )
    .option(
      "--repetition-penalty <factor>",
      "above 1, discourages tokens that have come before",
      numberBy(RULES.repetitionPenalty),
    )
    .option(
      "--presence-penalty <number>",
      "lowers the logits of the tokens in the answer so far",
      numberBy(RULES.presencePenalty),
    )
    .option(
      "--frequency-penalty <number>",
      "the same, once for each time that a token has come",
      numberBy(RULES.frequencyPenalty),
    )
    .option("--logit-bias <id=number>", "adds to a token's logit; may be repeated", parseBias)
    .option("--seed <integer>", "makes sampling repeatable", numberBy(RULES.seed))
    .optionsGroup("Options:");

export interface AnswerFlags extends ChatOptions, LoadOptions {
  system?: string;
}

export const openingOf = ({ system }: AnswerFlags) =>
  system === undefined ? [] : [{ role: "system", content: system }];
