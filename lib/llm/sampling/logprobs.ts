import { expOfMinus } from "./logits.js";

export interface Logprob {
  readonly id: number;
  /** The natural logarithm of the model's own probability: before the temperature, penalties and any constraint. */
  readonly logprob: number;
}

export interface Logprobs extends Logprob {
  /** The likeliest tokens at this position, likeliest first. */
  readonly top: readonly Logprob[];
}

/** The log-probabilities of the token `id`, and of the likeliest `alternatives`. */
export function logprobsOf(logits: Float32Array, id: number, alternatives: number): Logprobs {
  const top = likeliest(logits, Math.max(1, alternatives));
  const largest = logits[top[0]!]!;
  const logTotal = Math.log(totalWeight(logits, largest));
  const entry = (id: number) => ({ id, logprob: logits[id]! - largest - logTotal });
  return { ...entry(id), top: top.slice(0, alternatives).map(entry) };
}

function totalWeight(logits: Float32Array, largest: number): number {
  let total = 0;
  for (let id = 0; id < logits.length; id++) total += expOfMinus(largest - logits[id]!);
  return total;
}

/** An insertion sort, which few tokens get into. */
function likeliest(logits: Float32Array, count: number): number[] {
  const top: number[] = [];
  let least = -Infinity;
  for (let id = 0; id < logits.length; id++) {
    const logit = logits[id]!;
    if (logit <= least) continue;
    let at = Math.min(top.length, count - 1);
    for (; at > 0 && logits[top[at - 1]!]! < logit; at--) top[at] = top[at - 1]!;
    top[at] = id;
    if (top.length === count) least = logits[top[count - 1]!]!;
  }
  return top;
}
