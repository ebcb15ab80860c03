import type { DeviceName } from "../../runtime/device/device.js";

/**
 * A step with prompt tokens in it may take this long, or this many times as long as a step with none. A chunk can take
 * half as long again as the one that it was sized by, because it attends to more tokens.
 */
const TARGET_MS = 15;
const TARGET_SLOWDOWN = 3;
/** Smaller chunks would spend their time reading the weights. */
const MIN_CHUNK = 32;
/** Before any chunk has been timed. Growing from the least would cost a GPU's first newcomer several steps. */
const FIRST_GPU_CHUNK = 512;
/** One slow step, such as one that captures a graph, raises the estimate of a decode step by at most this factor. */
const MOST_GROWTH = 1.25;

/** Learns how many prompt tokens fit into a step without keeping the decoding sequences waiting. */
export class Pace {
  /** The most prompt tokens in a step that has decoding sequences too. */
  chunk: number;
  #decodeMs = Infinity;

  constructor(device: DeviceName) {
    this.chunk = device === "cpu" ? MIN_CHUNK : FIRST_GPU_CHUNK;
  }

  /** Records a step that had decoding sequences, and `promptTokens` more. */
  record(promptTokens: number, ms: number): void {
    // Until a step has had no prompt tokens, the first one stands in for it.
    if (promptTokens === 0 || this.#decodeMs === Infinity)
      this.#decodeMs = Math.min(ms, MOST_GROWTH * this.#decodeMs);
    const target = Math.max(TARGET_MS, TARGET_SLOWDOWN * this.#decodeMs);
    // This errs on the safe side, since part of a step's time does not grow with its tokens.
    const fitting = Math.floor((promptTokens * target) / ms);
    // A short prompt that took little time says nothing against the present size.
    if (ms > target && promptTokens > 0) this.chunk = Math.max(MIN_CHUNK, fitting);
    else if (fitting > this.chunk) this.chunk = fitting;
  }
}
