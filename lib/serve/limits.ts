/** What bounds the server's memory: how many requests it holds, and how large each may be. */
import express, { type Request, type Response } from "express";
import { ApiError } from "./api-error.js";

export interface Limits {
  /** In bytes, after any decompression. By default it follows the model's context. */
  maxBody?: number;
  /** How many requests may wait behind the one that is being answered. */
  maxQueue: number;
}

/** Several times what a prompt that fits the context needs, even with JSON escapes. */
export const defaultMaxBody = (maxContext: number) => Math.max(64 * 1024, 32 * maxContext);

/** Counts the requests in flight, from their headers to their answer's last byte. */
export class Admissions {
  readonly #held = new Set<AbortController>();

  constructor(private readonly maxQueue: number) {}

  get count(): number {
    return this.#held.size;
  }

  /**
   * Reserves a place in the queue, or throws a 429. The signal aborts once the answer is sent or the client has gone.
   */
  admit({ socket }: Request, response: Response): AbortSignal {
    if (this.count > this.maxQueue) {
      response.set("Retry-After", "1");
      const message = `The queue is full: it holds ${this.maxQueue} requests. Try again, or start the server with a larger --max-queue.`;
      throw new ApiError(429, "queue_full", message);
    }
    const place = new AbortController();
    this.#held.add(place);
    const leave = () => {
      socket.off("close", leave);
      this.#held.delete(place);
      place.abort();
    };
    response.once("close", leave);
    // A pipelined request's response has no socket yet, so it gets no "close" event when the client disconnects.
    socket.once("close", leave);
    return place.signal;
  }
}

/** Gives a reader of a request's bytes. */
export function bodyReader(maxBody: number): (request: Request, response: Response) => Promise<Uint8Array> {
  const read = express.raw({ limit: maxBody, type: () => true });
  const tooLarge = () =>
    new ApiError(
      413,
      "body_too_large",
      `The body is over the limit of ${maxBody} bytes. Shorten it, or start the server with a larger --max-body.`,
    );
  return async (request, response) => {
    // A web page can send form and text bodies across origins with no CORS preflight, so only JSON is accepted.
    if (!request.is("application/json")) {
      throw new ApiError(415, "not_json", 'The request needs a body with "Content-Type: application/json".');
    }
    // Express would read the whole body before refusing it.
    if (Number(request.headers["content-length"]) > maxBody) throw tooLarge();
    await new Promise<void>((resolve, reject) =>
      read(request, response, (error?: Error & { status?: number }) =>
        error ? reject(error.status === 413 ? tooLarge() : error) : resolve(),
      ),
    );
    return request.body as Uint8Array;
  };
}
