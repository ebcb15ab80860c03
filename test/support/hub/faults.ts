// Faults to pass to `hub.inject`.
import { failure, json } from "./http.js";
import type { Fault } from "./server.js";

/** An error status. `Retry-After: 0` spares the tests the client's back-off. */
export const status =
  (code: number, headers: Record<string, string> = { "retry-after": "0" }): Fault =>
  () => ({ ...failure(code, "Injected fault"), headers });

export const rateLimit = (seconds: number) => status(429, { ratelimit: `"api";r=0;t=${seconds}` });

export const hang: Fault = () => ({ status: 200, hang: true });

export const cutAfter =
  (after: number): Fault =>
  (normal) => ({ ...normal(), stop: { after, how: "cut" } });

export const stallAfter =
  (after: number): Fault =>
  (normal) => ({ ...normal(), stop: { after, how: "stall" } });

export const editBody =
  (edit: (bytes: Buffer) => Buffer | string): Fault =>
  (normal) => {
    const reply = normal();
    return { ...reply, body: edit(Buffer.from(reply.body!)) };
  };

export const flipBit = editBody((bytes) => bytes.fill(bytes.at(-1)! ^ 1, bytes.length - 1));

export const editJson =
  <T>(edit: (value: T) => unknown): Fault =>
  (normal) =>
    json(edit(JSON.parse(String(normal().body))));

export const ignoreRange: Fault = (normal, request) => {
  request.headers = { ...request.headers, range: undefined };
  return normal();
};
