import { setTimeout as sleep } from "node:timers/promises";
import { KernelError } from "./errors.js";
import { httpFailureOf } from "./http-errors.js";

const RETRIES = 5;
const FIRST_BACKOFF_SECONDS = 0.25;
/** The Hub's rate limits reset every five minutes. If a server asks for a longer wait, the request fails. */
const MAX_WAIT_SECONDS = 310;

export interface RetryOptions {
  readonly retries?: number;
  /** The count of retries starts again whenever this number has grown, so a long download survives many cuts. */
  readonly progress?: () => number;
  readonly onWait?: (seconds: number, error: KernelError) => void;
  readonly signal?: AbortSignal;
}

/** Repeats `attempt` while it fails with `HUB_UNAVAILABLE`, the code for a server that is out of reach. */
export async function retrying<T>(attempt: () => Promise<T>, options: RetryOptions): Promise<T> {
  const { retries = RETRIES, progress = () => 0, onWait, signal } = options;
  let furthest = progress();
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof KernelError) || error.code !== "HUB_UNAVAILABLE") throw error;
      if (progress() > furthest) [furthest, failures] = [progress(), 0];
      const seconds = httpFailureOf(error)?.waitSeconds ?? FIRST_BACKOFF_SECONDS * 2 ** failures;
      if (failures >= retries || seconds > MAX_WAIT_SECONDS) throw error;
      onWait?.(seconds, error);
      await sleep(seconds * 1000, undefined, { signal });
    }
  }
}
