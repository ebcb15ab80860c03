import { SIGNAL, wholeFrom, type Rule } from "../../base/arguments.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { LOAD_RULES, type LoadOptions } from "../spec/load-options.js";

const DTYPES = ["float16", "bfloat16", "float32"] as const;

export interface EmbedderOptions extends Pick<LoadOptions, "revision" | "signal"> {
  /** By default the first GPU, or the CPU on a machine with none. */
  device?: DeviceName;
  /** By default float16 on a GPU, and float32 on the CPU. A GPU does not take float32. */
  dtype?: (typeof DTYPES)[number];
  /** Cuts texts off at this many tokens, in place of the repo's limit. */
  maxLength?: number;
  /** Reports any download. */
  onProgress?: LoadOptions["onProgress"];
}

export const EMBEDDER_RULES: Record<keyof EmbedderOptions, Rule> = {
  device: ['"cpu", "cuda" or "cuda:N"', (value) => typeof value === "string"],
  dtype: [`one of ${DTYPES.join(", ")}`, (value) => DTYPES.some((name) => name === value)],
  maxLength: wholeFrom(2),
  revision: LOAD_RULES.revision,
  signal: SIGNAL,
  onProgress: LOAD_RULES.onProgress,
};

export interface EmbedOptions {
  /** Goes in front of each text, in place of the repo's default prompt. `prompts` has those that the repo names. */
  prompt?: string;
  /** Stops the work between two batches. */
  signal?: AbortSignal;
}

export const EMBED_RULES: Record<keyof EmbedOptions, Rule> = {
  prompt: ["a string", (value) => typeof value === "string"],
  signal: SIGNAL,
};
