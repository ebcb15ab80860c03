/** The options of `loadModel`. The commands check theirs by these rules too. */
import { SIGNAL, wholeFrom, type Rule } from "../../base/arguments.js";
import type { Group } from "../../distributed/group.js";
import type { Progress } from "../../hub/types.js";
import type { DeviceName } from "../../runtime/device/device.js";

const MAX_SEQUENCES = 1024;

export interface LoadOptions {
  /**
   * The most tokens of prompt and answer. The KV cache for them is allocated at load. By default 16,384, or the model's
   * limit if that is less.
   */
  maxContext?: number;
  /**
   * How many answers may be generated at once; 1 by default. Further calls wait. `"auto"` picks the number from the
   * device and its free memory.
   */
  sequences?: number | "auto";
  /**
   * `"int8"` keeps keys and values in 8 bits, which about halves the KV cache on a GPU, and changes logits slightly. The
   * megakernel does not read such a cache. By default `"auto"`: the dtype of the activations.
   */
  kvCache?: "auto" | "int8";
  /** By default the first GPU, or the CPU on a machine with none. */
  device?: DeviceName;
  /** A DFlash drafter that was trained for this model, as a Hub repo or a folder. It changes the speed only. */
  drafter?: string;
  /** A small language model, named like the main one, which ranks a prompt's text for the option `compress`. */
  scorer?: string;
  /** Splits the model over this group's GPUs. Every rank makes the same call, and then only rank 0 generates. */
  group?: Group;
  /** A branch, tag or commit on the Hub; `main` by default. */
  revision?: string;
  signal?: AbortSignal;
  /** Reports any download, and then the phase `load` as the weights move to the device. */
  onProgress?: (progress: Progress) => void;
}

export const LOAD_RULES: Record<keyof LoadOptions, Rule> = {
  maxContext: wholeFrom(1),
  sequences: [
    `"auto" or a whole number from 1 to ${MAX_SEQUENCES}`,
    (value) => value === "auto" || (wholeFrom(1)[1](value) && (value as number) <= MAX_SEQUENCES),
  ],
  kvCache: ['"auto" or "int8"', (value) => value === "auto" || value === "int8"],
  device: ['"cpu", "cuda" or "cuda:N"', (value) => typeof value === "string"],
  drafter: ["a Hub repo or a folder", (value) => typeof value === "string"],
  scorer: ["a Hub repo, a folder or a GGUF file", (value) => typeof value === "string"],
  group: ["the result of joinGroup", (value) => typeof (value as Group | null)?.allReduce === "function"],
  revision: ["a string", (value) => typeof value === "string"],
  signal: SIGNAL,
  onProgress: ["a function", (value) => typeof value === "function"],
};
