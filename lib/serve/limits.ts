/** What bounds the server's memory: how many requests it holds, and how large each may be. */
import { setMaxListeners } from "node:events";
import express, { type Request, type Response } from "express";
import { ApiError } from "./common/api-error.js";

export interface Limits {
  /** In bytes, after any decompression. By default it follows the model's context. */
  maxBody?: number;
  /** How many requests may wait behind those that are being answered. */
  maxQueue: number;
}

/** Several times what a prompt that fits the context needs, even with JSON escapes. */
export const defaultMaxBody = (maxContext: number) => Math.max(64 * 1024, 32 * maxContext);

/** Room for the 2,048 texts that clients send at once, at 2 KiB each. */
export const DEFAULT_EMBEDDING_BODY = 4 * 2 ** 20;

export const bodyTooLarge = (maxBody: number) =>
  new ApiError(
    413,
    "body_too_large",
    `The body is over the limit of ${maxBody} bytes. Shorten it, or start the server with a larger --max-body.`,
  );

/** Without a reason, every abort would build an error and its stack trace. */
const REQUEST_ENDED = "The request has ended.";

/** Counts the requests in flight, from their headers to their answer's last byte. */
export class Admissions {
  readonly #held = new Set<AbortController>();

  constructor(
    /** How many requests can be answered at once. */
    private readonly running: number,
    private readonly maxQueue: number,
  ) {}

  get count(): number {
    return this.#held.size;
  }

  /**
   * Reserves a place in the queue, or throws a 429. The signal aborts once the answer is sent or the client has gone.
   */
  admit({ socket }: Request, response: Response): AbortSignal {
    if (this.count >= this.running + this.maxQueue) {
      response.set("Retry-After", "1");
      const message = `The queue is full: it holds ${this.maxQueue} requests. Try again, or start the server with a larger --max-queue.`;
      throw new ApiError(429, "queue_full", message);
    }
    const place = new AbortController();
    // Each of a request's answers listens to it.
    setMaxListeners(0, place.signal);
    this.#held.add(place);
    const leave = () => {
      socket.off("close", leave);
      this.#held.delete(place);
      place.abort(REQUEST_ENDED);
    };
    response.once("close", leave);
    // A pipelined request's response has no socket yet, so it gets no "close" event when the client disconnects.
    socket.once("close", leave);
    return place.signal;
  }
}

/** Gives a reader of a request's bytes. */
export function bodyReader(maxBody: number): (request: Request, response: Response) => Promise<Buffer> {
  const read = express.raw({ limit: maxBody, type: () => true });
  return async (request, response) => {
    // A web page can send form and text bodies across origins with no CORS preflight, so only JSON is accepted.
    if (!request.is("application/json")) {
      throw new ApiError(415, "not_json", 'The request needs a body with "Content-Type: application/json".');
    }
    // Express would read the whole body before refusing it.
    if (Number(request.headers["content-length"]) > maxBody) throw bodyTooLarge(maxBody);
    await new Promise<void>((resolve, reject) =>
      read(request, response, (error?: Error & { status?: number }) =>
        error ? reject(error.status === 413 ? bodyTooLarge(maxBody) : error) : resolve(),
      ),
    );
    return request.body as Buffer;
  };
}
