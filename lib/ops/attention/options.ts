import { invalidArgument } from "../../base/arguments.js";
import { ATTENTION } from "../../runtime/native/kernel-constants.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { countOf, flagOf } from "./checks.js";

export interface AttentionOptions {
  /** Masks each query's later keys. If the lengths differ, the last query lines up with the last key. */
  causal?: boolean;
  /** Multiplies the scores. By default, one over the square root of the head size. */
  scale?: number;
  /**
   * A sliding window. A number counts the query's own key and those before it; without `causal`, the window reaches as
   * far ahead. `[before, after]` counts the keys on each side, where -1 or `Infinity` is no limit.
   */
  window?: number | readonly [before: number, after: number];
  /** Scaled scores become `softCap * tanh(score / softCap)`. Zero turns it off. */
  softCap?: number;
  /**
   * Added to the scores after the scale and the soft cap. It is float32 or has the dtype of `q`, and broadcasts to
   * `[batch, heads, queries, keys]`.
   */
  bias?: Tensor;
  /** bool, true where a query may see a key. It broadcasts as `bias` does. */
  mask?: Tensor;
  /** int32 `[batch + 1]`: where each sequence starts in a packed `q` of `[rows, heads, dim]`. */
  qOffsets?: Tensor;
  /** int32 `[batch + 1]`: where each sequence starts in packed `k` and `v`. */
  kvOffsets?: Tensor;
  /** int32 `[batch]`: how many keys of each sequence are in use. */
  kvLengths?: Tensor;
  /** int32 `[batch, pages]`, for `k` and `v` of `[pages, pageSize, heads, dim]`. Needs `kvLengths`. */
  pageTable?: Tensor;
  /** bool `[batch or 1, heads or 1, query blocks, key blocks]`: the blocks to attend to. */
  blockMask?: Tensor;
  /** The side of a `blockMask` block, in tokens: 128, the default, or a multiple of it. */
  blockSize?: number;
  out?: Tensor;
  /** Also gives each row's log-sum-exp, as float32 `[batch, heads, seq]`: in a new tensor, or in this one. */
  logSumExp?: boolean | Tensor;
  /** `"portable"` avoids the Hopper kernels, and uses those that run on every GPU. */
  path?: "auto" | "portable";
}

export const ATTENTION_OPTIONS: (keyof AttentionOptions)[] = [
  "causal",
  "scale",
  "window",
  "softCap",
  "bias",
  "mask",
  "qOffsets",
  "kvOffsets",
  "kvLengths",
  "pageTable",
  "blockMask",
  "blockSize",
  "out",
  "logSumExp",
  "path",
];

/** How many keys a query sees before and after its own. */
export function reachOf({ causal, window = Infinity }: AttentionOptions): [number, number] {
  const side = (keys: number) => (keys === -1 ? ATTENTION.unlimited : countOf("Each side of window", keys));
  let before: number, after: number;
  if (typeof window === "number") before = after = countOf("window", window, 1) - 1;
  else if (Array.isArray(window) && window.length === 2) [before, after] = [side(window[0]), side(window[1])];
  else throw invalidArgument("window", "a number or [before, after]", window);
  return [before, flagOf("causal", causal) ? 0 : after];
}

/** Checks a scale or a soft cap. The range keeps their products and quotients finite in float32. */
export function factorOf(name: string, value: unknown): number {
  if (typeof value !== "number" || !(value >= 1e-18 && value <= 1e18))
    throw invalidArgument(name, "a positive number, from 1e-18 to 1e18", value);
  return value;
}

export function isPortable({ path = "auto" }: AttentionOptions): boolean {
  if (path !== "auto" && path !== "portable") throw invalidArgument("path", '"auto" or "portable"', path);
  return path === "portable";
}
