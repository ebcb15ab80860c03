/** Chooses tokens from logits on their own device, each row with its own settings. cuda/ops/sample has the method. */
import { SAMPLE } from "../../runtime/native/kernel-constants.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { builtinOp } from "../common/builtin-op.js";

export interface DrawSettings {
  /** 0 is greedy. */
  readonly temperature: number;
  /** 0 is no limit. */
  readonly topK: number;
  readonly topP: number;
  readonly minP: number;
  readonly repetitionPenalty: number;
  readonly presencePenalty: number;
  readonly frequencyPenalty: number;
  readonly seed: number;
}

export interface Draw {
  readonly row: number;
  readonly settings: DrawSettings;
  /** The position of the token whose successor is wanted. With the seed, it fixes the random numbers. */
  readonly position: number;
  /** Three words for each token that has a penalty or a bias: see `Edit` in cuda/ops/sample/sample.h. */
  readonly edits?: Int32Array;
  /** The tokens that are allowed: bit `id % 32` of word `id >> 5`. Draws that share an array share its upload. */
  readonly mask?: Int32Array;
  /** Asks for log-probabilities, with this many of the likeliest tokens. */
  readonly alternatives?: number;
  /** With `alternatives`: the token to score in place of a draw. */
  readonly given?: number;
}

export interface Logprob {
  readonly id: number;
  /** The natural logarithm of the model's own probability: before the temperature, penalties and any constraint. */
  readonly logprob: number;
}

export interface Logprobs extends Logprob {
  /** The likeliest tokens at this position, likeliest first. */
  readonly top: readonly Logprob[];
}

export interface Choice {
  /** A token, or `SAMPLE.notFinite` or `SAMPLE.noneAllowed`. */
  readonly id: number;
  readonly logprobs?: Logprobs;
}

export const EDIT_WORDS = 3;

const sampleRows = builtinOp("sample", [
  { name: "results", type: "tensor", dtype: "int32", role: "inout" },
  { name: "chosen", type: "tensor", dtype: "int32", role: "inout", optional: true },
  { name: "logits", type: "tensor", dtype: "float32", role: "inout", layout: "rows" },
  { name: "words", type: "tensor", dtype: "int32", role: "inout" },
]);

/** All calls pack their draws here, since an upload has copied them when it returns. */
let packed = new Int32Array(0);

/** The draws as `Request`s of sample.h, and then their masks and edits. */
function pack(draws: readonly Draw[]): Int32Array {
  let length = draws.length * SAMPLE.requestWords;
  const starts = new Map<Int32Array | undefined, number>();
  const place = (words: Int32Array | undefined) => {
    if (words && !starts.has(words)) starts.set(words, (length += words.length) - words.length);
  };
  for (const { mask, edits } of draws) [mask, edits].forEach(place);
  // Rounding the length up keeps the op's plans few.
  const rounded = Math.ceil(length / 1024) * 1024;
  if (packed.length < rounded) packed = new Int32Array(2 * rounded);
  const [words, floats] = [packed, new Float32Array(packed.buffer)];
  starts.forEach((start, values) => words.set(values!, start));

  let at = 0;
  for (const { row, settings, position, edits, mask, alternatives = -1, given = -1 } of draws) {
    words[at++] = settings.seed;
    words[at++] = Math.floor(settings.seed / 2 ** 32);
    words[at++] = row;
    words[at++] = position;
    floats[at++] = settings.temperature;
    floats[at++] = settings.topP;
    floats[at++] = settings.minP;
    floats[at++] = settings.repetitionPenalty;
    floats[at++] = settings.presencePenalty;
    floats[at++] = settings.frequencyPenalty;
    words[at++] = settings.topK;
    words[at++] = alternatives;
    words[at++] = given;
    words[at++] = starts.get(edits) ?? 0;
    words[at++] = (edits?.length ?? 0) / EDIT_WORDS;
    words[at++] = starts.get(mask) ?? 0;
    words[at++] = mask?.length ?? 0;
    words[at++] = 0;
  }
  return words.subarray(0, rounded);
}

function unpack(words: Int32Array, draws: readonly Draw[], width: number): Choice[] {
  const floats = new Float32Array(words.buffer, words.byteOffset, words.length);
  const entry = (at: number) => ({ id: words[2 * at]!, logprob: floats[2 * at + 1]! });
  return draws.map(({ alternatives }, index) => {
    const first = index * width;
    const id = words[2 * first]!;
    if (alternatives === undefined) return { id };
    const top = Array.from({ length: alternatives }, (_, place) => entry(first + 1 + place));
    return { id, logprobs: { ...entry(first), top: top.filter(({ id }) => id >= 0) } };
  });
}

/**
 * Enqueues one or more draws from different rows of `logits`, which it may change, and reads their results. `chosen[row]`
 * gets each token too. It is not public, because the kernel trusts rows and token ids to be in range.
 */
export function sample(
  logits: Tensor<"float32">,
  draws: readonly Draw[],
  chosen?: Tensor,
): Promise<Choice[]> {
  const { device } = logits;
  const width = 1 + draws.reduce((most, { alternatives = 0 }) => Math.max(most, alternatives), 0);
  using words = Tensor.from(pack(draws), { device });
  using results = Tensor.empty([draws.length, width, 2], { dtype: "int32", device });
  sampleRows(results, chosen ?? null, logits, words);
  return results.toArray().then((values) => unpack(values, draws, width));
}
