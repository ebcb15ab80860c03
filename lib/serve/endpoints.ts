/** How the two completion endpoints differ: what they ask of the model, and how they spell its answer. */
import type { GenerateOptions, Generation, Model } from "../llm/index.js";
import { ApiError } from "./api-error.js";
import { ChatRequest, parseRequest, TextRequest, type CommonRequest } from "./requests.js";

/** All that the server needs of a model. */
export type ServedModel = Pick<Model, "chat" | "generate" | "reset" | "maxContext">;

export interface Endpoint<Request extends CommonRequest = CommonRequest> {
  readonly idPrefix: string;
  readonly object: string;
  readonly chunkObject: string;
  parse(body: Uint8Array): Request;
  start(model: ServedModel, request: Request, options: GenerateOptions): Generation;
  /** A choice's own fields, for a whole answer and for a piece of a streamed one. */
  whole(text: string): object;
  piece(text: string, isFirst: boolean): object;
}

/** The API's default, on `/v1/completions` only. */
const DEFAULT_TEXT_TOKENS = 16;

export const CHAT: Endpoint<ChatRequest> = {
  idPrefix: "chatcmpl",
  object: "chat.completion",
  chunkObject: "chat.completion.chunk",
  parse: (body) => parseRequest(ChatRequest, body),
  start(model, request, options) {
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
    return model.chat(messages, { ...options, maxTokens, templateVariables: request.chat_template_kwargs });
  },
  whole: (content) => ({ message: { role: "assistant", content, refusal: null } }),
  piece: (content, isFirst) => ({
    delta: isFirst ? { role: "assistant", content } : content ? { content } : {},
  }),
};

export const TEXT: Endpoint<TextRequest> = {
  idPrefix: "cmpl",
  object: "text_completion",
  chunkObject: "text_completion",
  parse: (body) => parseRequest(TextRequest, body),
  start: (model, { prompt, max_tokens: maxTokens = DEFAULT_TEXT_TOKENS }, options) =>
    model.generate(prompt, { ...options, maxTokens }),
  whole: (text) => ({ text }),
  piece: (text) => ({ text }),
};
