/** OpenAI's `/v1/chat/completions`. */
import * as v from "valibot";
import type { Message, Logprobs } from "../../llm/index.js";
import type { CallPart, Choice } from "../common/choice.js";
import {
  byType,
  fields,
  Flag,
  Ignored,
  invalidField,
  joinedText,
  listOf,
  oneOf,
  only,
  parseBody,
  stringOr,
  Text,
} from "../common/fields.js";
import type { Dialect } from "../common/request.js";
import { MaxTokens, samplingOf } from "../common/sampling.js";
import { chatLogprobsOf } from "./logprobs.js";
import * as openai from "./openai.js";

// `index` is left over from a stream, and `parsed_arguments` and `parsed` from the official client's `parse`.
const Call = byType(
  {
    function: {
      id: Text,
      function: fields({ name: Text, arguments: Text, parsed_arguments: Ignored }),
      index: Ignored,
    },
  },
  "function",
);

const ChatMessage = v.pipe(
  fields({
    role: oneOf("system", "developer", "user", "assistant", "tool"),
    content: v.optional(
      joinedText(byType({ text: { text: Text, annotations: only([]), cache_control: Ignored } })),
    ),
    name: v.optional(Text),
    // Servers differ in what they call an assistant's reasoning. Clients that send `reasoning_details` also send the text.
    reasoning_content: v.optional(Text),
    reasoning: v.optional(Text),
    reasoning_details: Ignored,
    tool_calls: v.optional(listOf(Call)),
    tool_call_id: v.optional(Text),
    annotations: only([]),
    parsed: Ignored,
    cache_control: Ignored,
  }),
  // The official client sends an empty answer back as null content.
  v.check(({ role, content }) => content !== undefined || role === "assistant", "must have content"),
);

function messageOf(message: v.InferOutput<typeof ChatMessage>): Message {
  const {
    role,
    content = "",
    name,
    reasoning,
    reasoning_content = reasoning,
    tool_calls,
    tool_call_id,
  } = message;
  const calls = tool_calls?.map(({ id, type, function: { name, arguments: text } }) => ({
    id,
    type,
    function: { name, arguments: text },
  }));
  return {
    role,
    content,
    name: name || undefined,
    reasoning_content,
    tool_calls: calls?.length ? calls : undefined,
    tool_call_id,
  };
}

const Body = fields({
  ...openai.COMMON,
  ...openai.COMPLETION,
  ...openai.CHAT,
  messages: v.pipe(listOf(ChatMessage), v.nonEmpty("must not be empty")),
  max_completion_tokens: MaxTokens,
  logprobs: v.optional(Flag),
  tools: v.optional(
    listOf(byType({ function: { function: fields(openai.FUNCTION), cache_control: Ignored } })),
  ),
  tool_choice: v.optional(
    stringOr(openai.ToolMode, byType({ function: { function: fields({ name: Text }) } })),
  ),
  response_format: v.optional(
    byType({ text: {}, json_object: {}, json_schema: { json_schema: fields(openai.JSON_SCHEMA) } }),
  ),
  reasoning_effort: openai.Effort,
  verbosity: openai.Verbosity,
  modalities: only(["text"]),
  store: only(false),
  // A guess at the answer, which only makes OpenAI faster.
  prediction: Ignored,
});

const callOf = ({ id, name }: CallPart, text: string) => ({
  id,
  type: "function",
  function: { name, arguments: text },
});

function wholeMessageOf(choice: Choice) {
  const calls = choice.parts.flatMap((part) => (part.kind === "call" ? callOf(part, part.text) : []));
  const content = choice.textOf("text");
  return {
    role: "assistant",
    reasoning_content: choice.textOf("reasoning") || undefined,
    ...(calls.length > 0 ? { content: content || null, tool_calls: calls } : { content }),
    refusal: null,
  };
}

function deltaOf(event: openai.ChoiceEvent): object | undefined {
  if (event.type === "finish") return {};
  const { part } = event;
  if (event.type !== "grow") {
    const opensCall = event.type === "open" && part.kind === "call";
    return opensCall ? { tool_calls: [{ index: part.callIndex, ...callOf(part, "") }] } : undefined;
  }
  if (part.kind === "call")
    return { tool_calls: [{ index: part.callIndex, function: { arguments: event.text } }] };
  return part.kind === "text" ? { content: event.text } : { reasoning_content: event.text };
}

export const chatCompletions: Dialect<{ withUsage?: boolean }> = {
  parse(bytes) {
    const body = parseBody(Body, bytes);
    const { max_tokens, max_completion_tokens: maxTokens = max_tokens, tool_choice, top_logprobs = 0 } = body;
    if (maxTokens !== (max_tokens ?? maxTokens))
      throw invalidField("max_tokens", 'and "max_completion_tokens" differ. Give one of them');
    if (top_logprobs > 0 && !body.logprobs) throw invalidField("top_logprobs", 'needs "logprobs": true');
    const format = body.response_format;
    const options = {
      tools: body.tools?.map((tool) => tool.function),
      toolChoice: typeof tool_choice === "object" ? tool_choice.function : tool_choice,
      parallelToolCalls: body.parallel_tool_calls,
      schema: format?.type === "json_schema" ? format.json_schema.schema : openai.schemaOf(format),
      reasoningEffort: body.reasoning_effort,
      thinkingBudget: body.thinking_token_budget,
      templateVariables: body.chat_template_kwargs,
    };
    const logprobs = body.logprobs ? top_logprobs : undefined;
    return {
      ...samplingOf(body, { maxTokens, stop: body.stop, logprobs, cacheKey: openai.ownerOf(body) }),
      model: body.model,
      input: { messages: body.messages.map(messageOf), options },
      n: body.n,
      stream: body.stream,
      extra: { withUsage: body.stream_options?.include_usage },
    };
  },

  reply({ options, n = 1, extra }, { name, tokenizer }) {
    const logprobsOf = (entries: Logprobs[] = []) =>
      options.logprobs === undefined ? null : { content: chatLogprobsOf(tokenizer, entries), refusal: null };
    const format: openai.CompletionFormat = {
      idPrefix: "chatcmpl",
      object: "chat.completion",
      chunkObject: "chat.completion.chunk",
      whole: (choice) => ({ message: wholeMessageOf(choice), logprobs: logprobsOf(choice.logprobs) }),
      // The official client would count the log-probabilities of a choice's first chunk twice, so that chunk has no token.
      openings: Array<object>(n).fill({ delta: { role: "assistant", content: "" }, logprobs: logprobsOf() }),
      chunk(event) {
        const delta = deltaOf(event);
        return delta && { delta, logprobs: logprobsOf("logprobs" in event ? event.logprobs : []) };
      },
    };
    return openai.completionReply(format, name, extra.withUsage);
  },
};
