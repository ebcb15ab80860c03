/** Sends a model's answer, whole or as server-sent events. */
import { randomUUID } from "node:crypto";
import type { Response } from "express";
import type { Generation, Summary } from "../llm/index.js";
import type { ApiError } from "./api-error.js";
import type { Endpoint } from "./endpoints.js";
import type { CommonRequest } from "./requests.js";

export const unixTime = () => Math.floor(Date.now() / 1000);

const eventOf = (data: object) => `data: ${JSON.stringify(data)}\n\n`;

const headOf = ({ idPrefix }: Endpoint, object: string, { model }: CommonRequest) => ({
  id: `${idPrefix}-${randomUUID()}`,
  object,
  created: unixTime(),
  model,
});

const choicesOf = (fields: object, summary?: Summary) => [
  {
    index: 0,
    ...fields,
    logprobs: null,
    finish_reason: summary ? (summary.reason === "stop" ? "stop" : "length") : null,
  },
];

const usageOf = ({ promptTokens, generatedTokens, reusedTokens }: Summary) => ({
  prompt_tokens: promptTokens,
  completion_tokens: generatedTokens,
  total_tokens: promptTokens + generatedTokens,
  prompt_tokens_details: { cached_tokens: reusedTokens },
});

export async function sendWhole(
  response: Response,
  endpoint: Endpoint,
  request: CommonRequest,
  answer: Generation,
) {
  let text = "";
  for await (const token of answer) text += token.text;
  const summary = answer.summary!;
  response.json({
    ...headOf(endpoint, endpoint.object, request),
    choices: choicesOf(endpoint.whole(text), summary),
    usage: usageOf(summary),
  });
}

/**
 * Streams an answer without backpressure: the context bounds its size, and the GPU has the next request to run. The
 * headers are sent with the first text, so that an earlier failure still gets its own HTTP status.
 */
export async function sendEvents(
  response: Response,
  endpoint: Endpoint,
  request: CommonRequest,
  answer: Generation,
) {
  const head = headOf(endpoint, endpoint.chunkObject, request);
  const withUsage = request.stream_options?.include_usage;
  const send = (text: string, summary?: Summary) => {
    const isFirst = !response.headersSent;
    if (isFirst) {
      response.writeHead(200, {
        "Content-Type": "text/event-stream; charset=utf-8",
        "Cache-Control": "no-cache",
        // Without this, nginx buffers the events.
        "X-Accel-Buffering": "no",
      });
    }
    const choices = choicesOf(endpoint.piece(text, isFirst), summary);
    response.write(eventOf({ ...head, choices, usage: withUsage ? null : undefined }));
  };

  for await (const { text } of answer) if (text) send(text);
  const summary = answer.summary!;
  send("", summary);
  if (withUsage) response.write(eventOf({ ...head, choices: [], usage: usageOf(summary) }));
  response.end("data: [DONE]\n\n");
}

export function sendError(response: Response, error: ApiError): void {
  if (response.headersSent) response.end(eventOf(error));
  else response.status(error.status).json(error);
}
