/** The bodies of the two completion endpoints. A field that is not listed here is refused. */
import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import { isPlainObject, numberIn, wholeFrom, type Rule } from "../base/arguments.js";
import { parseDocument } from "../base/document.js";
import { GENERATE_RULES, type GenerateOptions } from "../llm/sampling/options.js";
import { ApiError } from "./api-error.js";

// Every token is compared with every stop string.
const MAX_STOPS = 32;
const MAX_STOP_LENGTH = 256;

/** Where the API allows other values than the library does. `optionsOf` maps them to the library's. */
const API_RULES = {
  temperature: numberIn(0, 2),
  // -1, like 0, is no limit.
  topK: wholeFrom(-1),
  // Seeds have 64 bits.
  seed: [GENERATE_RULES.seed[0], Number.isInteger] as Rule,
};
const RULES = { ...GENERATE_RULES, ...API_RULES };

const UNSUPPORTED = "is not supported";

/** An object that may have only these fields. As in the OpenAI API, null stands for a field left out. */
const fields = <Entries extends v.ObjectEntries>(entries: Entries) =>
  v.pipe(
    v.custom<object>(isPlainObject, "must be an object"),
    v.transform((object) => Object.fromEntries(Object.entries(object).filter(([, value]) => value !== null))),
    v.strictObject(entries, ({ expected }) => (expected === "never" ? UNSUPPORTED : "is missing")),
  );

/** A feature that the server lacks. Clients often send such a field with the value that turns it off. */
function only(...values: unknown[]) {
  const spellings = values.map((value) => JSON.stringify(value));
  const isOff = (given: unknown) => values.some((value) => isDeepStrictEqual(given, value));
  return v.optional(v.custom(isOff, `${UNSUPPORTED}, except as ${spellings.join(" or ")}`));
}

/** An optional number that follows a rule. */
const numeric = ([expected, holds]: Rule) => v.optional(v.custom<number>(holds, `must be ${expected}`));
const Text = v.string("must be a string");
const Flag = v.boolean("must be true or false");
const Stop = v.pipe(v.string(), v.nonEmpty(), v.maxLength(MAX_STOP_LENGTH));

const COMMON = {
  model: Text,
  max_tokens: numeric(RULES.maxTokens),
  temperature: numeric(RULES.temperature),
  top_p: numeric(RULES.topP),
  seed: numeric(RULES.seed),
  stop: v.optional(
    v.message(
      v.union([Stop, v.pipe(v.array(Stop), v.maxLength(MAX_STOPS))]),
      `must be a string of 1 to ${MAX_STOP_LENGTH} characters, or a list of at most ${MAX_STOPS}`,
    ),
  ),
  stream: v.optional(Flag),
  stream_options: v.optional(fields({ include_usage: v.optional(Flag), include_obfuscation: only(false) })),
  user: v.optional(Text),
  safety_identifier: v.optional(Text),
  prompt_cache_key: v.optional(Text),
  // These three are spelt as in vLLM.
  top_k: numeric(RULES.topK),
  repetition_penalty: numeric(RULES.repetitionPenalty),
  ignore_eos: v.optional(Flag),
  n: only(1),
  frequency_penalty: only(0),
  presence_penalty: only(0),
  logit_bias: only({}),
};

const Parts = v.array(
  fields({ type: v.literal("text", `${UNSUPPORTED}, except as "text"`), text: Text }),
  "must be a string, or a list of text parts",
);

const Content = v.lazy((content) => (typeof content === "string" ? Text : Parts));

const Message = v.pipe(
  fields({
    role: v.pipe(
      v.picklist(
        ["system", "developer", "user", "assistant"],
        "must be system, developer, user or assistant",
      ),
      v.transform((role) => (role === "developer" ? "system" : role)),
    ),
    content: v.optional(Content),
    name: v.optional(Text),
    tool_calls: only([]),
    annotations: only([]),
  }),
  // The official client sends an empty answer back as null content.
  v.check(({ role, content }) => content !== undefined || role === "assistant", "must have content"),
);

export const ChatRequest = fields({
  ...COMMON,
  messages: v.pipe(v.array(Message, "must be a list"), v.nonEmpty("must not be empty")),
  max_completion_tokens: numeric(RULES.maxTokens),
  // Booleans only: a template could build control tokens out of strings.
  chat_template_kwargs: v.optional(v.record(v.string(), Flag, "must be an object")),
  logprobs: only(false),
  top_logprobs: only(0),
  tools: only([]),
  tool_choice: only("none", "auto"),
  response_format: only({ type: "text" }),
  modalities: only(["text"]),
  store: only(false),
});

const Prompt = v.union([v.string(), v.array(v.number())]);

export const TextRequest = fields({
  ...COMMON,
  prompt: v.message(
    v.union([
      Prompt,
      v.pipe(
        v.strictTuple([Prompt]),
        v.transform(([prompt]) => prompt),
      ),
    ]),
    "must be one string or one list of token ids",
  ),
  best_of: only(1),
  echo: only(false),
  suffix: only(""),
});

export type CommonRequest = v.InferOutput<v.StrictObjectSchema<typeof COMMON, undefined>>;
export type ChatRequest = v.InferOutput<typeof ChatRequest>;
export type TextRequest = v.InferOutput<typeof TextRequest>;

export function parseRequest<Schema extends v.GenericSchema>(schema: Schema, body: Uint8Array) {
  const value = parseDocument(body, JSON.parse, v.unknown(), "The body", "INVALID_ARGUMENT");
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const param = v.getDotPath(issue);
  const code = issue.message.startsWith(UNSUPPORTED) ? "unsupported_parameter" : "invalid_argument";
  throw new ApiError(400, code, `${param ? `"${param}"` : "The body"} ${issue.message}.`, param);
}

/** The library's options for a request, with the API's defaults where they differ. */
export function optionsOf(request: CommonRequest): GenerateOptions {
  const { temperature = 1, top_k = 0, seed } = request;
  return {
    temperature,
    topP: request.top_p,
    topK: Math.max(top_k, 0),
    repetitionPenalty: request.repetition_penalty,
    seed: seed && seed % Number.MAX_SAFE_INTEGER,
    stop: request.stop,
    stopTokens: request.ignore_eos ? [] : undefined,
  };
}
