import { type ErrorCode, KernelError } from "./errors.js";

/** What the server said about a failed request; the `cause` of the `KernelError`. */
export class HttpFailure {
  constructor(
    readonly status: number,
    /** `X-Error-Code`, such as `RepoNotFound`. */
    readonly errorCode: string | undefined,
    readonly text: string,
    /** How long the server asked us to wait. */
    readonly waitSeconds: number | undefined,
  ) {}

  /** Whether the same request may succeed later. */
  get isTransient(): boolean {
    return this.status === 408 || this.status === 429 || this.status >= 500;
  }
}

/** Gives the error code for a failed reply, and advice to add to the message. */
export type Classify = (failure: HttpFailure) => [ErrorCode, advice: string];

export function httpFailureOf(error: unknown): HttpFailure | undefined {
  return error instanceof KernelError && error.cause instanceof HttpFailure ? error.cause : undefined;
}

/** A URL without its login and its query, which may hold secrets. */
export function displayUrl(url: URL): string {
  return `${url.protocol}//${url.host}${url.pathname}`;
}

function waitSecondsOf({ status, headers }: Response): number | undefined {
  // Every reply carries RateLimit, but only a 429 asks to wait for the reset.
  const reset = status === 429 ? /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1] : undefined;
  if (reset) return Number(reset) + 1;
  const after = headers.get("retry-after") ?? "";
  const seconds = /^\d+$/.test(after) ? Number(after) : (Date.parse(after) - Date.now()) / 1000;
  return Number.isNaN(seconds) ? undefined : Math.max(0, seconds);
}

function textOf(response: Response, body: string): string {
  let text = response.headers.get("x-error-message") ?? "";
  try {
    text ||= (JSON.parse(body) as { error?: string }).error ?? "";
  } catch {
    text = body.trimStart().startsWith("<") ? "" : body;
  }
  return (String(text).trim() || response.statusText).replace(/\p{Cc}+/gu, " ").slice(0, 300);
}

export function responseError(response: Response, url: URL, body: string, classify: Classify): KernelError {
  const { status, headers } = response;
  const errorCode = headers.get("x-error-code") ?? undefined;
  const cause = new HttpFailure(status, errorCode, textOf(response, body), waitSecondsOf(response));
  const [code, advice] = classify(cause);
  const id = headers.has("x-request-id") ? `, request ${headers.get("x-request-id")}` : "";
  return new KernelError(
    code,
    `${displayUrl(url)} answered ${status} (${cause.text}${id}). ${advice}`.trim(),
    { cause },
  );
}
