import type { ErrorCode } from "../base/errors.js";
import type { HttpFailure } from "../base/http-errors.js";

/** Whether the Hub rejected the token itself. Only the message tells that from the 401 for a missing repo. */
export function isBadToken(failure: HttpFailure | undefined): boolean {
  const pattern = /invalid (credentials|(user |access )?token)|token verification failed|expired|revoked/i;
  return failure?.status === 401 && pattern.test(failure.text);
}

/** What a failed reply of the Hub means. */
export function classify(failure: HttpFailure): [ErrorCode, advice: string] {
  const { status, errorCode } = failure;
  if (status === 429)
    return ["HUB_UNAVAILABLE", "Setting HF_TOKEN raises the limit; a locked kernel makes no request."];
  if (failure.isTransient) return ["HUB_UNAVAILABLE", ""];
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
