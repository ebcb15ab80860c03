/** What OpenAI's endpoints share. */
import * as v from "valibot";
import { PROMPT_RULES, type JsonSchema, type ReasoningEffort } from "../../llm/chat/options.js";
import { usageOf, type AnswerEvent, type Choice } from "../common/choice.js";
import { AnyObject, fields, Flag, Ignored, oneOf, only, ruled, Text, wholeIn } from "../common/fields.js";
import { dataEvent, randomId, unixTime, type Reply } from "../common/request.js";
import { cacheKeyOf, MaxTokens, SAMPLING, Stop } from "../common/sampling.js";

/** The most answers that one request may ask for: `n` times its prompts. */
export const MAX_CHOICES = 128;

export const TopLogprobs = ruled(wholeIn(0, 20));

const OWNER = {
  user: v.optional(Text),
  safety_identifier: v.optional(Text),
  prompt_cache_key: v.optional(Text),
};

export const ownerOf = (body: { [Key in keyof typeof OWNER]?: string }) =>
  cacheKeyOf(body.user, body.safety_identifier, body.prompt_cache_key);

/** The fields of all three endpoints. */
export const COMMON = {
  ...SAMPLING,
  ...OWNER,
  model: Text,
  stream: v.optional(Flag),
  stream_options: v.optional(fields({ include_usage: v.optional(Flag), include_obfuscation: Ignored })),
  metadata: v.optional(AnyObject),
  service_tier: Ignored,
  prompt_cache_retention: Ignored,
  prompt_cache_options: Ignored,
};

/** The further fields of chat completions and completions. */
export const COMPLETION = { max_tokens: MaxTokens, stop: Stop, n: ruled(wholeIn(1, MAX_CHOICES)) };

/** The further fields of chat completions and Responses. */
export const CHAT = {
  parallel_tool_calls: v.optional(Flag),
  top_logprobs: TopLogprobs,
  thinking_token_budget: ruled(PROMPT_RULES.thinkingBudget),
  // Booleans only: a template could build control tokens out of strings.
  chat_template_kwargs: v.optional(v.record(v.string(), Flag, "must be an object")),
};

export const Effort = ruled<ReasoningEffort>(PROMPT_RULES.reasoningEffort);
export const Verbosity = only("medium");
export const ToolMode = oneOf("auto", "none", "required");

export const FUNCTION = {
  name: Text,
  description: v.optional(Text),
  parameters: v.optional(AnyObject),
  strict: v.optional(Flag),
};

/** A schema is always enforced, so `strict` changes nothing. */
export const JSON_SCHEMA = { schema: AnyObject, name: Ignored, description: Ignored, strict: Ignored };

/** The schema that a response format asks for. JSON mode allows any object. */
export const schemaOf = (format?: { type: string; schema?: JsonSchema }) =>
  format?.type === "json_object" ? { type: "object" } : format?.schema;

export function finishReasonOf({ summary }: Choice) {
  if (summary.endedInToolCalls) return "tool_calls";
  return summary.reason === "stop" ? "stop" : "length";
}

function completionUsageOf(choices: readonly Choice[]) {
  const { prompt, cached, dropped, generated, reasoning } = usageOf(choices);
  return {
    prompt_tokens: prompt,
    completion_tokens: generated,
    total_tokens: prompt + generated,
    prompt_tokens_details: { cached_tokens: cached, dropped_tokens: dropped || undefined },
    completion_tokens_details: { reasoning_tokens: reasoning },
  };
}

export type ChoiceEvent = Extract<AnswerEvent, { choice: Choice }>;

/** How chat completions and completions differ. */
export interface CompletionFormat {
  readonly idPrefix: string;
  readonly object: string;
  readonly chunkObject: string;
  /** The endpoint's own fields of a `choices` entry. */
  whole(choice: Choice): object;
  /** The same in a streamed chunk, or undefined for an event that has no chunk. */
  chunk(event: ChoiceEvent): object | undefined;
  /** The same in the chunks that start a stream, one for each choice. */
  readonly openings?: readonly object[];
}

export function completionReply(format: CompletionFormat, model: string, withUsage?: boolean): Reply {
  const head = { id: `${format.idPrefix}-${randomId()}`, created: unixTime(), model };
  const chunkOf = (choices: object[], usage: object | null = null) =>
    dataEvent({ ...head, object: format.chunkObject, choices, usage: withUsage ? usage : undefined });
  return {
    whole: (choices) => ({
      ...head,
      object: format.object,
      choices: choices.map((choice) => ({
        index: choice.index,
        ...format.whole(choice),
        finish_reason: finishReasonOf(choice),
      })),
      usage: completionUsageOf(choices),
    }),
    events(event) {
      if (event.type === "begin")
        return (format.openings ?? [])
          .map((own, index) => chunkOf([{ index, ...own, finish_reason: null }]))
          .join("");
      if (event.type === "fail") return dataEvent(event.error);
      if (event.type === "end")
        return `${withUsage ? chunkOf([], completionUsageOf(event.choices)) : ""}data: [DONE]\n\n`;
      const own = format.chunk(event);
      const finish_reason = event.type === "finish" ? finishReasonOf(event.choice) : null;
      return own ? chunkOf([{ index: event.choice.index, ...own, finish_reason }]) : "";
    },
  };
}
