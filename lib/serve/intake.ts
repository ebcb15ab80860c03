/** Parses, templates and tokenizes a request: all the work that grows with its size. It can run on any thread. */
import type { Tokenizer } from "../llm/text/tokenizer.js";
import { ApiError } from "./api-error.js";
import { ENDPOINTS, type Endpoint, type EndpointName, type Prompt } from "./endpoints.js";
import type { CommonRequest } from "./requests.js";

export interface Served {
  /** The `model` that requests must name. */
  readonly name: string;
  readonly maxContext: number;
  readonly tokenizer: Tokenizer;
}

export interface Job extends Prompt {
  readonly request: CommonRequest;
}

export function checkName(served: string, asked: string): void {
  if (asked === served) return;
  throw new ApiError(
    404,
    "model_not_found",
    `This server has the model "${served}", not "${asked}".`,
    "model",
  );
}

export function takeIn(served: Served, name: EndpointName, body: Uint8Array): Job {
  const endpoint: Endpoint = ENDPOINTS[name];
  const request = endpoint.parse(body);
  checkName(served.name, request.model);
  const prompt = endpoint.promptOf(request, served.tokenizer, served.maxContext);
  // The text is not needed again, and would take time to cross between threads.
  const emptied = { messages: undefined, prompt: undefined, chat_template_kwargs: undefined };
  return { ...prompt, request: { ...request, ...emptied } };
}
