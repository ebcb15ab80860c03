/** Passes over one row of logits. They run for every token of every answer, so they allocate nothing. */
import { KernelError } from "../../base/errors.js";
import type { DType } from "../../runtime/tensor/dtype.js";

/** The first token with the largest logit. It is -1 if a logit is NaN, or the largest one is infinite. */
export function argmax(logits: Float32Array): number {
  let best = -1;
  let largest = -Infinity;
  for (let id = 0; id < logits.length; id++) {
    const logit = logits[id]!;
    if (logit <= largest) continue;
    if (!(logit < Infinity)) return -1;
    largest = logit;
    best = id;
  }
  return best;
}

export function notFiniteError(position: number, dtype: DType): KernelError {
  const cause = dtype === "float16" ? "overflows float16, or has damaged weights" : "has damaged weights";
  return new KernelError(
    "KERNEL_FAILED",
    `The logits at position ${position} are not finite: the model ${cause}.`,
  );
}

/** Sets the logits of the tokens that a `Constraint`'s mask does not allow to minus infinity. */
export function applyMask(logits: Float32Array, mask: Int32Array): void {
  const words = Math.min(mask.length, Math.ceil(logits.length / 32));
  for (let word = 0; word < words; word++) {
    for (let banned = ~mask[word]!; banned !== 0; banned &= banned - 1)
      logits[32 * word + 31 - Math.clz32(banned & -banned)] = -Infinity;
  }
  logits.fill(-Infinity, 32 * words);
}

const STEPS = 128;
const NEGLIGIBLE = 32;
const EXPONENTIALS = Float64Array.from({ length: NEGLIGIBLE * STEPS }, (_, step) => Math.exp(-step / STEPS));

/** exp(-x) for x from 0 up, to float32's precision, from a table. Below exp(-32) it gives 0. */
export function expOfMinus(x: number): number {
  if (x >= NEGLIGIBLE) return 0;
  const step = (x * STEPS) | 0;
  const rest = x - step / STEPS;
  return EXPONENTIALS[step]! * (1 - rest * (1 - rest / 2));
}
