/** The option that asks for prompt compression. */
import { isPlainObject, type Rule } from "../../base/arguments.js";

/** A prompt that is to be compressed may be this many times as long as the context. */
export const MAX_CONTEXTS = 8;

export interface Compression {
  /** The share of the text to keep, apart from what is always kept. Less is kept if the context requires it. */
  keep: number;
}

export interface CompressOptions {
  /** Drops the parts of the prompt that matter least to its question. The model must be loaded with a `scorer`. */
  compress?: Compression;
}

export const COMPRESS_RULES: Record<keyof CompressOptions, Rule> = {
  compress: [
    "{ keep }, with a share above 0 and up to 1",
    (value) =>
      isPlainObject(value) &&
      Object.keys(value).length === 1 &&
      typeof value.keep === "number" &&
      value.keep > 0 &&
      value.keep <= 1,
  ],
};
