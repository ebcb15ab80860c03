/** Waiting for a GPU without blocking the event loop or keeping a core busy. */
import { setImmediate } from "node:timers/promises";
import { native, type Handle } from "../native/binding.js";
import type { Stream } from "./stream.js";

// Being woken by another thread is 0.1 to 1 ms slower than checking on every turn of the event loop, which
// keeps a core busy. So a wait checks on every turn only where it is likely to end: at its start, and around the
// duration of the last long wait, since loops repeat the same work.
const EAGER_START_MS = 0.5;
/** A late wake-up would be a large share of a shorter wait, so after such a wait the next one polls this long. */
const SHORT_WAIT_MS = 5;
/** The margin on each side of that duration in which to poll: this share of it, within these bounds. */
const MARGIN = { share: 0.06, leastMs: 0.3, mostMs: 2 };
const LONGEST_SLEEP_MS = 60_000;
let lastLongWaitMs = 0;

/**
 * Resolves once `done` returns true. Only its first call may spin-wait, for a few microseconds. `sleep` must
 * resolve when the work is done, or at the latest after the given time.
 */
export async function poll(
  done: (spin: boolean) => boolean,
  sleep: (milliseconds: number) => Promise<void>,
): Promise<void> {
  if (done(true)) return;
  const start = performance.now();
  const margin = Math.min(Math.max(lastLongWaitMs * MARGIN.share, MARGIN.leastMs), MARGIN.mostMs);
  const wakeAt = lastLongWaitMs - margin;
  const eagerMs = lastLongWaitMs < SHORT_WAIT_MS ? SHORT_WAIT_MS : EAGER_START_MS;
  let age = 0;
  do {
    if (age < eagerMs || (age >= wakeAt && age < wakeAt + 2 * margin)) await setImmediate();
    else await sleep(age < wakeAt ? wakeAt - age : LONGEST_SLEEP_MS);
    age = performance.now() - start;
  } while (!done(false));
  if (age >= EAGER_START_MS) lastLongWaitMs = age;
}

export const eventDone = (event: Handle<"event">): Promise<void> =>
  poll(
    (spin) => native().eventDone(event, spin),
    (milliseconds) => native().watchEvent(event, milliseconds),
  );

/** For each device, the stream whose `run` is executing. Its index is kept too, in case it is disposed of. */
export const currentStreams: ({ stream: Stream; index: number } | undefined)[] = [];

const spareEvents: Handle<"event">[][] = [];

/** Resolves when the work that is on a stream now is done. */
export async function streamDone(device: number, stream: number): Promise<void> {
  const spare = (spareEvents[device] ??= []);
  const event = spare.pop() ?? native().createEvent(device, false);
  native().recordEvent(device, stream, event);
  await eventDone(event);
  spare.push(event);
  native().checkIndices(device);
}

export const currentStreamDone = (device: number): Promise<void> =>
  streamDone(device, currentStreams[device]?.index ?? 0);
