/** Waiting for a GPU without blocking the event loop or tying up a thread. */
import { setImmediate, setTimeout } from "node:timers/promises";
import { native, type Handle } from "../native/binding.js";
import type { Stream } from "./stream.js";

/** For this long, every turn of the event loop checks. After it a timer does, which may add a millisecond. */
const EAGER_MS = 50;

/** Resolves once `done` says so. Its first call is told that it may spin for a few microseconds. */
export async function poll(done: (spin: boolean) => boolean): Promise<void> {
  if (done(true)) return;
  const start = performance.now();
  do await (performance.now() - start < EAGER_MS ? setImmediate() : setTimeout(1));
  while (!done(false));
}

/** By device: the stream whose `run` is under way, with its index, which outlasts its disposal. */
export const currentStreams: ({ stream: Stream; index: number } | undefined)[] = [];

const spareEvents: Handle<"event">[][] = [];

/** Resolves when the work that is on a stream now is done. */
export async function streamDone(device: number, stream: number): Promise<void> {
  const spare = (spareEvents[device] ??= []);
  const event = spare.pop() ?? native().createEvent(device, false);
  native().recordEvent(device, stream, event);
  await poll((spin) => native().eventDone(event, spin));
  spare.push(event);
}

export const currentStreamDone = (device: number): Promise<void> =>
  streamDone(device, currentStreams[device]?.index ?? 0);
