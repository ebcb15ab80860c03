/** The body of OpenAI's `/v1/responses`. */
import * as v from "valibot";
import type { ToolDefinition } from "../../llm/index.js";
import { ApiError } from "../common/api-error.js";
import { Conversation } from "../common/conversation.js";
import {
  byType,
  fields,
  Flag,
  Ignored,
  joinedText,
  listOf,
  oneOf,
  only,
  parseBody,
  stringOr,
  Text,
  UNSUPPORTED,
} from "../common/fields.js";
import type { StoredItems } from "../common/item-store.js";
import type { ModelRequest } from "../common/request.js";
import { MaxTokens, samplingOf } from "../common/sampling.js";
import * as openai from "./openai.js";

const Content = joinedText(
  byType({
    input_text: { text: Text },
    output_text: { text: Text, annotations: Ignored, logprobs: Ignored, parsed: Ignored },
  }),
);
const Thoughts = v.optional(
  joinedText(byType({ summary_text: { text: Text }, reasoning_text: { text: Text } })),
);

const ITEM = { id: Ignored, status: Ignored };
const NAMESPACED = { name: Text, namespace: v.optional(Text) };

const Item = byType(
  {
    message: {
      ...ITEM,
      role: oneOf("system", "developer", "user", "assistant"),
      content: Content,
      phase: Ignored,
    },
    reasoning: { ...ITEM, summary: Thoughts, content: Thoughts, encrypted_content: Ignored },
    function_call: { ...ITEM, ...NAMESPACED, call_id: Text, arguments: Text, parsed_arguments: Ignored },
    function_call_output: { ...ITEM, call_id: Text, output: Content, name: Ignored, namespace: Ignored },
    item_reference: { id: Text },
  },
  "message",
);

const Tool = byType({
  function: openai.FUNCTION,
  namespace: {
    name: Text,
    description: v.optional(Text),
    tools: listOf(byType({ function: openai.FUNCTION })),
  },
});

const NoHistory = v.optional(v.never(`${UNSUPPORTED}. Send the whole conversation as "input"`));

const Body = fields({
  ...openai.COMMON,
  ...openai.CHAT,
  instructions: v.optional(Text),
  input: stringOr(Text, v.pipe(listOf(Item), v.nonEmpty("must not be empty"))),
  max_output_tokens: MaxTokens,
  tools: v.optional(listOf(Tool)),
  tool_choice: v.optional(stringOr(openai.ToolMode, byType({ function: NAMESPACED }))),
  text: v.optional(
    fields({
      format: v.optional(byType({ text: {}, json_object: {}, json_schema: openai.JSON_SCHEMA })),
      verbosity: openai.Verbosity,
    }),
  ),
  reasoning: v.optional(
    fields({ effort: openai.Effort, summary: Ignored, generate_summary: Ignored, context: only("auto") }),
  ),
  include: v.optional(listOf(Text)),
  store: v.optional(Flag),
  previous_response_id: NoHistory,
  conversation: NoHistory,
  truncation: only("disabled"),
  background: only(false),
  client_metadata: Ignored,
});
type Body = v.InferOutput<typeof Body>;

interface Namespaced {
  name: string;
  namespace?: string;
}

export interface ResponsesExtra {
  /** The request's fields that a response repeats. */
  readonly repeated: { store: boolean };
  /** What the API calls each function in a namespace, by the name that the model knows. */
  readonly namespaced: ReadonlyMap<string, Namespaced>;
}

/** Chat templates have no namespaces, so the model knows a function in one by both names. */
const flatNameOf = ({ name, namespace }: Namespaced) => (namespace ? `${namespace}__${name}` : name);

function flatten(tools: Body["tools"] = []) {
  const namespaced = new Map<string, Namespaced>();
  const definitions = tools.flatMap((tool): ToolDefinition[] => {
    const group = tool.type === "namespace" ? tool : undefined;
    return (tool.type === "namespace" ? tool.tools : [tool]).map(
      ({ name, description, parameters, strict }) => {
        const place = { name, namespace: group?.name };
        if (group) namespaced.set(flatNameOf(place), place);
        return {
          name: flatNameOf(place),
          description: description ?? group?.description,
          parameters,
          strict,
        };
      },
    );
  });
  return { definitions, namespaced };
}

function recall(id: string, stored: StoredItems, param: string) {
  const json = stored.get(id);
  if (json) return v.parse(Item, JSON.parse(json));
  const message = `This server does not hold the item that "${param}" refers to: it keeps only its own recent ones. Set "store": false and send items whole.`;
  throw new ApiError(404, "item_not_found", message, param);
}

function messagesOf({ instructions, input }: Body, stored: StoredItems) {
  const chat = new Conversation();
  if (instructions) chat.addText("system", instructions);
  if (typeof input === "string") chat.addText("user", input);
  else
    for (const [index, given] of input.entries()) {
      const item = given.type === "item_reference" ? recall(given.id, stored, `input.${index}`) : given;
      if (item.type === "message") chat.addText(item.role, item.content);
      if (item.type === "reasoning") chat.addReasoning(item.content || (item.summary ?? ""));
      if (item.type === "function_call")
        chat.addCall(item.call_id, { name: flatNameOf(item), arguments: item.arguments });
      if (item.type === "function_call_output") chat.addResult(item.call_id, item.output);
    }
  return chat.messages;
}

function repeatedOf(body: Body) {
  const {
    instructions = null,
    max_output_tokens = null,
    temperature = null,
    top_p = null,
    metadata = {},
  } = body;
  const {
    tools = [],
    tool_choice = "auto",
    parallel_tool_calls = true,
    store = true,
    text,
    reasoning,
  } = body;
  return {
    instructions,
    max_output_tokens,
    temperature,
    top_p,
    metadata,
    tools,
    tool_choice,
    parallel_tool_calls,
    store,
    text,
    reasoning,
  };
}

export function parseResponsesRequest(bytes: Uint8Array, stored: StoredItems): ModelRequest<ResponsesExtra> {
  const body = parseBody(Body, bytes);
  const { tool_choice, top_logprobs, text: { format } = {} } = body;
  const { definitions, namespaced } = flatten(body.tools);
  const options = {
    tools: body.tools && definitions,
    toolChoice: typeof tool_choice === "object" ? { name: flatNameOf(tool_choice) } : tool_choice,
    parallelToolCalls: body.parallel_tool_calls,
    schema: openai.schemaOf(format),
    reasoningEffort: body.reasoning?.effort,
    thinkingBudget: body.thinking_token_budget,
    templateVariables: body.chat_template_kwargs,
  };
  const logprobs = body.include?.includes("message.output_text.logprobs")
    ? (top_logprobs ?? 0)
    : top_logprobs || undefined;
  return {
    ...samplingOf(body, { maxTokens: body.max_output_tokens, logprobs, cacheKey: openai.ownerOf(body) }),
    model: body.model,
    input: { messages: messagesOf(body, stored), options },
    stream: body.stream,
    extra: { repeated: repeatedOf(body), namespaced },
  };
}
