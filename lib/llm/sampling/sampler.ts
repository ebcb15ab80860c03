/** Chooses the tokens of one answer from logits on the host. */
import { KernelError } from "../../base/errors.js";
import type { Constraint } from "./constraint.js";
import { draw } from "./draw.js";
import { applyMask, argmax } from "./logits.js";
import { logprobsOf, type Logprobs } from "./logprobs.js";
import type { Settings } from "./options.js";

export interface Choice {
  readonly id: number;
  readonly logprobs?: Logprobs;
}

export type Mask = Int32Array | undefined;

/** The logits after penalties and masks. All answers share it. */
let scratch = new Float32Array(0);

export class Sampler {
  #constraint: Constraint | undefined;
  #mask: { value: Mask | Promise<Mask> } | undefined;
  /** The position of the newest token. */
  #position: number;
  /** How often each token is in the answer. Under a repetition penalty, the prompt's tokens are here too, with 0. */
  readonly #counts = new Map<number, number>();
  readonly #penalises: boolean;

  /** The sampler disposes of the constraint. */
  constructor(
    readonly settings: Settings,
    prompt: Int32Array,
    constraint?: Constraint,
  ) {
    const { sampling, presencePenalty, frequencyPenalty } = settings;
    this.#constraint = constraint;
    this.#position = prompt.length - 1;
    this.#penalises = sampling.repetitionPenalty !== 1 || presencePenalty !== 0 || frequencyPenalty !== 0;
    if (sampling.repetitionPenalty !== 1) for (const id of prompt) this.#counts.set(id, 0);
  }

  /** Whether `settings.sampling` says all that there is to do, so that the decode kernel can sample by itself. */
  get fitsKernel(): boolean {
    const { minP, presencePenalty, frequencyPenalty, logitBias, logprobs } = this.settings;
    const adjusts = minP || presencePenalty || frequencyPenalty || logitBias.size > 0;
    return !adjusts && logprobs === undefined && !this.#constraint;
  }

  /**
   * The mask for the next `choose`. The constraint is asked once for each token, so a caller may ask early, while the
   * device computes the logits. A failure is a rejected promise, which need not be awaited.
   */
  mask(): Mask | Promise<Mask> {
    if (this.#mask) return this.#mask.value;
    let value: Mask | Promise<Mask>;
    try {
      value = this.#constraint?.allowed();
    } catch (error) {
      value = Promise.reject(error as Error);
    }
    if (value instanceof Promise) value.catch(() => undefined);
    this.#mask = { value };
    return value;
  }

  /** Chooses the next token. `best` is `argmax(logits)`, with which the caller has checked that they are finite. */
  choose(logits: Float32Array, best: number, mask: Mask): Choice {
    const { sampling, minP, logitBias, logprobs } = this.settings;
    const adjusted = mask || this.#penalises || logitBias.size > 0 ? this.#adjust(logits, mask) : logits;
    if (adjusted !== logits) best = argmax(adjusted);
    if (best < 0) throw new KernelError("INVALID_ARGUMENT", "The answer's constraint allows no token here.");
    const id = sampling.temperature === 0 ? best : draw(adjusted, best, sampling, minP, this.#position);
    this.accept(id);
    return logprobs === undefined ? { id } : { id, logprobs: logprobsOf(logits, id, logprobs) };
  }

  /** Takes in the answer's next token. */
  accept(id: number): void {
    this.#position++;
    this.#mask = undefined;
    if (this.#penalises) this.#counts.set(id, (this.#counts.get(id) ?? 0) + 1);
    this.#constraint?.accept(id);
  }

  dispose(): void {
    const constraint = this.#constraint;
    this.#constraint = undefined;
    constraint?.dispose();
  }

  #adjust(logits: Float32Array, mask: Mask): Float32Array {
    const { sampling, presencePenalty, frequencyPenalty, logitBias } = this.settings;
    if (scratch.length < logits.length) scratch = new Float32Array(logits.length);
    const adjusted = scratch.subarray(0, logits.length);
    adjusted.set(logits);
    logitBias.forEach((bias, id) => (adjusted[id]! += bias));
    this.#counts.forEach((count, id) => {
      const logit = adjusted[id]!;
      const scaled = logit > 0 ? logit / sampling.repetitionPenalty : logit * sampling.repetitionPenalty;
      adjusted[id] = scaled - (count > 0 ? presencePenalty : 0) - count * frequencyPenalty;
    });
    if (mask) applyMask(adjusted, mask);
    return adjusted;
  }
}
