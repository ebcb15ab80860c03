import { type ErrorCode, KernelError } from "../base/errors.js";

/** What the Hub said about a failed request; the `cause` of the `KernelError`. */
export class HttpFailure {
  constructor(
    readonly status: number,
    /** `X-Error-Code`, such as `RepoNotFound`. */
    readonly errorCode: string | undefined,
    readonly text: string,
    /** How long the server asked us to wait. */
    readonly waitSeconds: number | undefined,
  ) {}
}

export function httpFailureOf(error: unknown): HttpFailure | undefined {
  return error instanceof KernelError && error.cause instanceof HttpFailure ? error.cause : undefined;
}

/** A URL without its query, which may hold a signature. */
export function displayUrl(url: URL): string {
  return url.origin + url.pathname;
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

/** Whether the Hub rejected the token itself. Only the message tells that from the 401 for a missing repo. */
export function isBadToken(failure: HttpFailure | undefined): boolean {
  const pattern = /invalid (credentials|(user |access )?token)|token verification failed|expired|revoked/i;
  return failure?.status === 401 && pattern.test(failure.text);
}

function classify(failure: HttpFailure): [ErrorCode, advice: string] {
  const { status, errorCode } = failure;
  if (status === 429)
    return ["HUB_UNAVAILABLE", "Setting HF_TOKEN raises the limit; a locked kernel makes no request."];
  if (status === 408 || status >= 500) return ["HUB_UNAVAILABLE", ""];
  if (errorCode === "GatedRepo")
    return ["ACCESS_DENIED", "Ask for access on the repo's page, and set HF_TOKEN."];
  if (isBadToken(failure)) {
    return ["ACCESS_DENIED", "The token is not valid or has expired: log in again, or check HF_TOKEN."];
  }
  // The Hub answers 401 for a missing repo too, so as not to reveal which private ones exist.
  if (status === 401 || status === 404) return ["NOT_FOUND", ""];
  if (status === 403) return ["ACCESS_DENIED", "Check that the token in HF_TOKEN has this permission."];
  return ["HUB_ERROR", ""];
}

export function responseError(response: Response, url: URL, body: string): KernelError {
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
