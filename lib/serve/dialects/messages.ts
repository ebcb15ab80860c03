/** Anthropic's `/v1/messages`. Each part of the answer is one content block. */
import type { ApiError } from "../common/api-error.js";
import { usageOf, type AnswerEvent, type Choice, type Part } from "../common/choice.js";
import { namedEvent, randomId, type Dialect } from "../common/request.js";
import { parseMessagesRequest } from "./messages-request.js";

const ERROR_TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
  500: "api_error",
};

/** On this code, the official client's tool runner sends the whole conversation instead of asking the server to hold it. */
const NO_THREADS = { error_code: "thread_unsupported_request" };

export const anthropicErrorOf = ({ status, message, param }: ApiError) => ({
  type: "error",
  error: {
    type: ERROR_TYPES[status] ?? "invalid_request_error",
    message,
    details: param === "thread" ? NO_THREADS : undefined,
  },
});

/** The arguments of a call that was cut off are not JSON. The stop reason tells the client not to run it. */
function inputOf(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return {};
  }
}

function blockOf(part: Part, text = part.text) {
  if (part.kind === "call") return { type: "tool_use", id: part.id, name: part.name, input: inputOf(text) };
  return part.kind === "text" ? { type: "text", text } : { type: "thinking", thinking: text, signature: "" };
}

function deltaOf({ kind }: Part, text: string) {
  if (kind === "call") return { type: "input_json_delta", partial_json: text };
  return kind === "text" ? { type: "text_delta", text } : { type: "thinking_delta", thinking: text };
}

function stopOf({ summary: { reason, stopString, endedInToolCalls } }: Choice) {
  if (stopString !== undefined) return { stop_reason: "stop_sequence", stop_sequence: stopString };
  const reasons = { stop: "end_turn", length: "max_tokens", context: "model_context_window_exceeded" };
  return { stop_reason: endedInToolCalls ? "tool_use" : reasons[reason], stop_sequence: null };
}

/** This API does not count cached tokens among `input_tokens`. */
const tokensOf = ({ prompt = 0, cached = 0, dropped = 0, generated = 0 }) => ({
  input_tokens: prompt - cached,
  cache_read_input_tokens: cached,
  cache_creation_input_tokens: 0,
  dropped_tokens: dropped || undefined,
  output_tokens: generated,
});

export const messages: Dialect<undefined> = {
  parse: parseMessagesRequest,

  reply({ prompts }, { name }) {
    const head = { id: `msg_${randomId()}`, type: "message", role: "assistant", model: name };
    const events = (event: AnswerEvent): string => {
      switch (event.type) {
        case "begin": {
          const usage = tokensOf({ prompt: prompts[0]!.ids.length, dropped: prompts[0]!.droppedTokens });
          return namedEvent("message_start", {
            message: { ...head, content: [], stop_reason: null, stop_sequence: null, usage },
          });
        }
        case "open":
          return namedEvent("content_block_start", {
            index: event.part.index,
            content_block: blockOf(event.part, ""),
          });
        case "grow":
          return namedEvent("content_block_delta", {
            index: event.part.index,
            delta: deltaOf(event.part, event.text),
          });
        case "close":
          return namedEvent("content_block_stop", { index: event.part.index });
        case "finish":
          return namedEvent("message_delta", {
            delta: stopOf(event.choice),
            usage: tokensOf(usageOf([event.choice])),
          });
        case "end":
          return namedEvent("message_stop");
        case "fail":
          return namedEvent("error", anthropicErrorOf(event.error));
      }
    };
    return {
      events,
      whole: (choices) => ({
        ...head,
        content: choices[0]!.parts.map((part) => blockOf(part)),
        ...stopOf(choices[0]!),
        usage: tokensOf(usageOf(choices)),
      }),
    };
  },
};
