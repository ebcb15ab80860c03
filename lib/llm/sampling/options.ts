/** The options of `generate`. The server and the commands check theirs by these rules too. */
import {
  checkRules,
  invalidArgument,
  isPlainObject,
  SIGNAL,
  numberIn,
  wholeFrom,
  type Rule,
} from "../../base/arguments.js";
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";

/** `temperature`, `topK`, `topP`, `minP` and `repetitionPenalty` default to the model's generation_config.json. */
export interface GenerateOptions {
  /** By default, until a stop token or the end of the context. */
  maxTokens?: number;
  /** 0 always takes the likeliest token. Giving `topK`, `topP` or `minP` asks for sampling too. */
  temperature?: number;
  /** Draws only from this many of the likeliest tokens. 0 is no limit. */
  topK?: number;
  /** Then draws only from the likeliest tokens that together have this much of the probability. */
  topP?: number;
  /** Then draws only from the tokens that have at least this share of the likeliest one's probability. */
  minP?: number;
  /** Divides the positive logits, and multiplies the negative ones, of tokens in the prompt or the answer. */
  repetitionPenalty?: number;
  /** Subtracted from the logit of each token that is already in the answer. */
  presencePenalty?: number;
  /** Subtracted from a token's logit once for each time that it is in the answer. */
  frequencyPenalty?: number;
  /** Added to the logits of these token ids. -100 all but bans a token, and 100 all but forces it. */
  logitBias?: Readonly<Record<number, number>>;
  /** Gives each token of the answer its `logprobs`, with this many of the likeliest alternatives. */
  logprobs?: number;
  /** The same for the prompt's tokens, as the answer's `promptLogprobs`. No cached prefix is reused. */
  promptLogprobs?: number;
  /** Only calls with equal keys reuse each other's prefixes. Give each user their own. */
  cacheKey?: string;
  /** Random by default. */
  seed?: number;
  /** Ends the answer just before any of these. */
  stop?: string | readonly string[];
  /** Ends the answer with any of these. By default the model's own; `[]` never stops. */
  stopTokens?: readonly number[];
  /** Uses speculative decoding, which changes the speed but not how a token is chosen. True by default. */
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

/** The settings that a model may bring its own values for. */
export interface SamplingDefaults extends Pick<
  GenerateOptions,
  "temperature" | "topK" | "topP" | "minP" | "repetitionPenalty"
> {
  /** Whether a call that does not say samples. If not, it is greedy. */
  readonly samples?: boolean;
}

export interface Settings {
  readonly maxTokens: number;
  readonly sampling: Sampling;
  readonly minP: number;
  readonly presencePenalty: number;
  readonly frequencyPenalty: number;
  readonly logitBias: ReadonlyMap<number, number>;
  readonly logprobs?: number;
  readonly promptLogprobs?: number;
  readonly cacheKey: string;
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

/** As in the OpenAI API. */
const MAX_ALTERNATIVES = 20;
const isBias = numberIn(-100, 100)[1];
const ALTERNATIVES: Rule = [
  `a whole number from 0 to ${MAX_ALTERNATIVES}`,
  (value) => Number.isInteger(value) && numberIn(0, MAX_ALTERNATIVES)[1](value),
];

export const GENERATE_RULES: Record<keyof GenerateOptions, Rule> = {
  maxTokens: [wholeFrom(0)[0], (value) => value === Infinity || wholeFrom(0)[1](value)],
  temperature: numberIn(0, 1000),
  topK: wholeFrom(0),
  topP: numberIn(0, 1),
  minP: numberIn(0, 1),
  repetitionPenalty: numberIn(0.001, 1000),
  presencePenalty: numberIn(-2, 2),
  frequencyPenalty: numberIn(-2, 2),
  logitBias: [
    "an object that maps token ids to numbers from -100 to 100",
    (value) =>
      isPlainObject(value) && Object.entries(value).every(([id, bias]) => /^\d+$/.test(id) && isBias(bias)),
  ],
  logprobs: ALTERNATIVES,
  promptLogprobs: ALTERNATIVES,
  cacheKey: ["a string", (value) => typeof value === "string"],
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

function biasesOf({ logitBias = {} }: GenerateOptions, vocabulary: number): Map<number, number> {
  const biases = Object.entries(logitBias).map(([id, bias]) => [Number(id), bias] as const);
  const unknown = biases.find(([id]) => id >= vocabulary);
  if (unknown)
    throw invalidArgument("A key of logitBias", `a token id from 0 to ${vocabulary - 1}`, unknown[0]);
  return new Map(biases);
}

export function settingsOf(
  caller: string,
  options: GenerateOptions,
  model: { vocabularySize: number; stopTokens: readonly number[]; defaults?: SamplingDefaults },
): Settings {
  checkRules(caller, options, GENERATE_RULES);
  const { vocabularySize, defaults = {} } = model;
  const samples = defaults.samples || (options.topK ?? options.topP ?? options.minP) !== undefined;
  const {
    temperature = samples ? (defaults.temperature ?? 1) : 0,
    seed = Math.floor(Math.random() * 2 ** 53),
    stopTokens = model.stopTokens.slice(0, MEGAKERNEL.maxStopTokens),
  } = options;
  const isGreedy = temperature < MIN_TEMPERATURE;
  const truncation: SamplingDefaults = isGreedy ? {} : defaults;
  const { topK = truncation.topK ?? 0, topP = truncation.topP ?? 1, minP = truncation.minP ?? 0 } = options;
  return {
    maxTokens: options.maxTokens ?? Infinity,
    sampling: {
      temperature: isGreedy ? 0 : temperature,
      topK: topK < vocabularySize ? topK : 0,
      topP,
      repetitionPenalty: options.repetitionPenalty ?? defaults.repetitionPenalty ?? 1,
      seed,
      stopTokens: [...checkTokens("stopTokens", stopTokens, vocabularySize)],
    },
    minP: isGreedy ? 0 : minP,
    presencePenalty: options.presencePenalty ?? 0,
    frequencyPenalty: options.frequencyPenalty ?? 0,
    logitBias: biasesOf(options, vocabularySize),
    logprobs: options.logprobs,
    promptLogprobs: options.promptLogprobs,
    cacheKey: options.cacheKey ?? "",
    stop: [options.stop ?? []].flat(),
    speculate: options.speculate ?? true,
    signal: options.signal,
  };
}
