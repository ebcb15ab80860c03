/** How the two completion endpoints differ: how they build the prompt, and how they format the answer. */
import { withinLimit } from "../llm/text/prompt-limit.js";
import type { Tokenizer } from "../llm/text/tokenizer.js";
import { ApiError } from "./api-error.js";
import { ChatRequest, parseRequest, TextRequest, type CommonRequest } from "./requests.js";

export interface Prompt {
  readonly ids: number[];
  /** How many of the ids the conversation's next request is likely to start with. */
  readonly stable: number;
  readonly maxTokens: number | undefined;
}

export interface Endpoint<Request extends CommonRequest = CommonRequest> {
  readonly idPrefix: string;
  readonly object: string;
  readonly chunkObject: string;
  parse(body: Uint8Array): Request;
  promptOf(request: Request, tokenizer: Tokenizer, maxContext: number): Prompt;
  /** The endpoint's fields of a `choices` entry, for a whole answer and for a streamed chunk. */
  whole(text: string): object;
  piece(text: string, isFirst: boolean): object;
}

/** The API's default, on `/v1/completions` only. */
const DEFAULT_TEXT_TOKENS = 16;

const CHAT: Endpoint<ChatRequest> = {
  idPrefix: "chatcmpl",
  object: "chat.completion",
  chunkObject: "chat.completion.chunk",
  parse: (body) => parseRequest(ChatRequest, body),
  promptOf(request, tokenizer, maxContext) {
    const { max_tokens, max_completion_tokens: maxTokens = max_tokens } = request;
    if (maxTokens !== (max_tokens ?? maxTokens)) {
      const message = '"max_tokens" and "max_completion_tokens" differ. Give one of them.';
      throw new ApiError(400, "invalid_argument", message, "max_tokens");
    }
    const messages = request.messages.map(({ role, content = "", name }) => ({
      role,
      content,
      ...(name && { name }),
    }));
    return { ...tokenizer.encodeChat(messages, request.chat_template_kwargs, maxContext), maxTokens };
  },
  whole: (content) => ({ message: { role: "assistant", content, refusal: null } }),
  piece: (content, isFirst) => ({
    delta: isFirst ? { role: "assistant", content } : content ? { content } : {},
  }),
};

const TEXT: Endpoint<TextRequest> = {
  idPrefix: "cmpl",
  object: "text_completion",
  chunkObject: "text_completion",
  parse: (body) => parseRequest(TextRequest, body),
  promptOf({ prompt, max_tokens: maxTokens = DEFAULT_TEXT_TOKENS }, tokenizer, maxContext) {
    const ids =
      typeof prompt === "string" ? tokenizer.encode(prompt, maxContext) : withinLimit(maxContext, prompt);
    return { ids, stable: Infinity, maxTokens };
  },
  whole: (text) => ({ text }),
  piece: (text) => ({ text }),
};

export const ENDPOINTS = { chat: CHAT, text: TEXT };
export type EndpointName = keyof typeof ENDPOINTS;
