/** The body of Anthropic's `/v1/messages`, and of its `count_tokens`. */
import * as v from "valibot";
import { PROMPT_RULES, type PromptOptions } from "../../llm/chat/options.js";
import { Conversation } from "../common/conversation.js";
import {
  AnyObject,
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
  ruled,
  stringOr,
  Text,
  UNSUPPORTED,
} from "../common/fields.js";
import type { ModelRequest } from "../common/request.js";
import { cacheKeyOf, MaxTokens, SAMPLING, samplingOf, Stop } from "../common/sampling.js";
import { Effort } from "./openai.js";

const CACHED = { cache_control: Ignored };
const TEXT = { ...CACHED, text: Text, citations: only([]), parsed_output: Ignored };
const TextBlock = byType({ text: TEXT });

const Block = byType({
  text: TEXT,
  thinking: { thinking: Text, signature: Ignored },
  tool_use: { ...CACHED, id: Text, name: Text, input: AnyObject, caller: Ignored },
  tool_result: {
    ...CACHED,
    tool_use_id: Text,
    content: v.optional(joinedText(TextBlock)),
    is_error: v.optional(Flag),
  },
});

const Turn = fields({ role: oneOf("user", "assistant", "system"), content: stringOr(Text, listOf(Block)) });

const Tool = byType(
  {
    custom: {
      ...CACHED,
      name: Text,
      description: v.optional(Text),
      input_schema: AnyObject,
      strict: v.optional(Flag),
      eager_input_streaming: Ignored,
    },
  },
  "custom",
);

const PARALLEL = { disable_parallel_tool_use: v.optional(Flag) };
const DISPLAY = { display: Ignored };

const Body = fields({
  ...SAMPLING,
  ...CACHED,
  model: Text,
  system: v.optional(joinedText(TextBlock, "\n\n")),
  messages: v.pipe(listOf(Turn), v.nonEmpty("must not be empty")),
  max_tokens: MaxTokens,
  stop_sequences: Stop,
  stream: v.optional(Flag),
  tools: v.optional(listOf(Tool)),
  tool_choice: v.optional(
    byType({ auto: PARALLEL, none: PARALLEL, any: PARALLEL, tool: { ...PARALLEL, name: Text } }),
  ),
  thinking: v.optional(
    byType({
      enabled: { ...DISPLAY, budget_tokens: ruled(PROMPT_RULES.thinkingBudget) },
      adaptive: DISPLAY,
      disabled: {},
    }),
  ),
  output_config: v.optional(
    fields({ effort: Effort, format: v.optional(byType({ json_schema: { schema: AnyObject } })) }),
  ),
  metadata: v.optional(fields({ user_id: v.optional(Text) })),
  service_tier: Ignored,
  inference_geo: Ignored,
  speed: Ignored,
});
type Body = v.InferOutput<typeof Body>;

function messagesOf({ system, messages }: Body) {
  const last = messages.length - 1;
  if (messages[last]!.role === "assistant")
    throw invalidField(
      `messages.${last}.role`,
      `${UNSUPPORTED} as "assistant" in the last message: an answer cannot be prefilled`,
    );
  const chat = new Conversation();
  if (system) chat.addText("system", system);
  for (const { role, content } of messages) {
    const blocks = typeof content === "string" ? [{ type: "text" as const, text: content }] : content;
    const texts = [];
    for (const block of blocks) {
      if (block.type === "text") texts.push(block.text);
      if (block.type === "thinking") chat.addReasoning(block.thinking);
      if (block.type === "tool_use") chat.addCall(block.id, { name: block.name, arguments: block.input });
      // A chat template has no place for the flag, so the model reads it in the text.
      if (block.type === "tool_result")
        chat.addResult(block.tool_use_id, `${block.is_error ? "Error: " : ""}${block.content ?? ""}`);
    }
    if (texts.length > 0) chat.addText(role, texts.join(""));
  }
  return chat.messages;
}

function promptOptionsOf({ tools, tool_choice: choice, thinking, output_config }: Body): PromptOptions {
  // In this API a model thinks only when it is asked to.
  const thinks = thinking !== undefined && thinking.type !== "disabled";
  return {
    tools: tools?.map(({ name, description, input_schema: parameters, strict }) => ({
      name,
      description,
      parameters,
      strict,
    })),
    toolChoice:
      choice?.type === "tool" ? { name: choice.name } : choice?.type === "any" ? "required" : choice?.type,
    parallelToolCalls: choice?.disable_parallel_tool_use ? false : undefined,
    schema: output_config?.format?.schema,
    reasoningEffort: thinks ? (output_config?.effort ?? "high") : "none",
    thinkingBudget: thinking?.type === "enabled" ? thinking.budget_tokens : undefined,
  };
}

export function parseMessagesRequest(bytes: Uint8Array): ModelRequest<undefined> {
  const body = parseBody(Body, bytes);
  const cacheKey = cacheKeyOf(body.metadata?.user_id);
  return {
    ...samplingOf(body, { maxTokens: body.max_tokens, stop: body.stop_sequences, cacheKey }),
    model: body.model,
    input: { messages: messagesOf(body), options: promptOptionsOf(body) },
    stream: body.stream,
    extra: undefined,
  };
}
