/** The options of `generate`. The server and the commands check theirs by these rules too. */
import { checkRules, invalidArgument, SIGNAL, numberIn, wholeFrom, type Rule } from "../../base/arguments.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";

export interface GenerateOptions {
  /** By default, until a stop token or the end of the context. */
  maxTokens?: number;
  /** 0 always takes the likeliest token. That is the default, unless `topK` or `topP` is given: then it is 1. */
  temperature?: number;
  /** Draws only from this many of the likeliest tokens. 0 is no limit. */
  topK?: number;
  /** Then draws only from the likeliest tokens that together have this much of the probability. */
  topP?: number;
  /** Divides the positive logits, and multiplies the negative ones, of tokens in the prompt or the answer. */
  repetitionPenalty?: number;
  /** Random by default. */
  seed?: number;
  /** Ends the answer just before any of these. */
  stop?: string | readonly string[];
  /** Ends the answer with any of these. By default the model's own; `[]` never stops. */
  stopTokens?: readonly number[];
  /** Uses speculative decoding, which changes the speed but never a token. True by default. */
  speculate?: boolean;
  signal?: AbortSignal;
}

/** Sampling settings, as the decode kernel takes them. */
export interface Sampling {
  readonly temperature: number;
  readonly topK: number;
  readonly topP: number;
  readonly repetitionPenalty: number;
  readonly seed: number;
  readonly stopTokens: readonly number[];
}

export interface Settings {
  readonly maxTokens: number;
  readonly sampling: Sampling;
  readonly stop: readonly string[];
  readonly speculate: boolean;
  readonly signal?: AbortSignal;
}

export const GREEDY: Sampling = {
  temperature: 0,
  topK: 0,
  topP: 1,
  repetitionPenalty: 1,
  seed: 0,
  stopTokens: [],
};

/** Below this, dividing by the temperature only magnifies rounding. */
const MIN_TEMPERATURE = 1e-5;

export const GENERATE_RULES: Record<keyof GenerateOptions, Rule> = {
  maxTokens: [wholeFrom(0)[0], (value) => value === Infinity || wholeFrom(0)[1](value)],
  temperature: numberIn(0, 1000),
  topK: wholeFrom(0),
  topP: numberIn(0, 1),
  repetitionPenalty: numberIn(0.001, 1000),
  seed: ["a whole number", Number.isSafeInteger],
  stop: [
    "a string or a list of strings, none of them empty",
    (value) => [value].flat().every((text) => typeof text === "string" && text !== ""),
  ],
  stopTokens: [
    `a list of at most ${MEGAKERNEL.maxStopTokens} token ids`,
    (value) => Array.isArray(value) && value.length <= MEGAKERNEL.maxStopTokens,
  ],
  speculate: ["true or false", (value) => typeof value === "boolean"],
  signal: SIGNAL,
};

/** Checks a list of token ids. `name` is what errors call it. */
export function checkTokens(name: string, tokens: unknown, vocabulary: number): Int32Array {
  if (!Array.isArray(tokens) && !(ArrayBuffer.isView(tokens) && "length" in tokens)) {
    throw invalidArgument(name, "a list of token ids", tokens);
  }
  return Int32Array.from(tokens as ArrayLike<unknown>, (token, index) => {
    const id = typeof token === "bigint" ? Number(token) : (token as number);
    if (Number.isInteger(id) && id >= 0 && id < vocabulary) return id;
    throw invalidArgument(`${name}[${index}]`, `a token id from 0 to ${vocabulary - 1}`, token);
  });
}

export function settingsOf(
  caller: string,
  options: GenerateOptions,
  model: { vocabularySize: number; stopTokens: readonly number[] },
): Settings {
  checkRules(caller, options, GENERATE_RULES);
  const { maxTokens = Infinity, topK = 0, topP = 1, repetitionPenalty = 1, stop = [], signal } = options;
  const { temperature = (options.topK ?? options.topP) === undefined ? 0 : 1 } = options;
  const {
    seed = Math.floor(Math.random() * 2 ** 53),
    stopTokens = model.stopTokens.slice(0, MEGAKERNEL.maxStopTokens),
  } = options;
  const sampling = {
    temperature: temperature < MIN_TEMPERATURE ? 0 : temperature,
    topK: topK < model.vocabularySize ? topK : 0,
    topP,
    repetitionPenalty,
    seed,
    stopTokens: [...checkTokens("stopTokens", stopTokens, model.vocabularySize)],
  };
  return { maxTokens, sampling, stop: [stop].flat(), speculate: options.speculate ?? true, signal };
}
