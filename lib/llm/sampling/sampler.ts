/** What the sampling op needs to know about one answer: its settings, its penalties so far, and its constraint's mask. */
import { EDIT_WORDS, type Draw, type DrawSettings } from "../../ops/sample/sample.js";
import type { Constraint } from "./constraint.js";
import type { Settings } from "./options.js";

/** The tokens whose logits have a penalty or a bias, kept as the op reads them so that a step only copies them. */
class Edits {
  words = new Int32Array(0);
  readonly #starts = new Map<number, number>();

  bias(id: number, bias: number): void {
    const start = this.#startOf(id);
    new Float32Array(this.words.buffer)[start + 2] = bias;
  }

  /** Notes a token of the prompt with `times` 0, or one of the answer with 1. */
  count(id: number, times: number): void {
    const at = this.#startOf(id) + 1;
    this.words[at] = Math.max(0, this.words[at]!) + times;
  }

  #startOf(id: number): number {
    const known = this.#starts.get(id);
    if (known !== undefined) return known;
    const { length, buffer } = this.words;
    const isFull = 4 * (length + EDIT_WORDS) > buffer.byteLength;
    const words = new Int32Array(
      isFull ? new ArrayBuffer(8 * (length + EDIT_WORDS)) : buffer,
      0,
      length + EDIT_WORDS,
    );
    if (isFull) words.set(this.words);
    words.set([id, -1], length);
    this.words = words;
    this.#starts.set(id, length);
    return length;
  }
}

export class Sampler {
  /** Whether `settings.sampling` says all that there is to do, so that the megakernel can sample by itself. */
  readonly fitsKernel: boolean;
  /** Whether a draw depends on the tokens that have been accepted so far. */
  readonly followsTokens: boolean;
  readonly #draws: DrawSettings;
  readonly #edits: Edits | undefined;
  readonly #penalises: boolean;
  #constraint: Constraint | undefined;
  /** What the constraint has said about the next token. It is undefined until it has been asked. */
  #allowed: { mask?: Int32Array; pending?: Promise<void>; failure?: { error: unknown } } | undefined;

  /** The sampler disposes of the constraint. */
  constructor(
    readonly settings: Settings,
    prompt: Int32Array,
    constraint?: Constraint,
  ) {
    const { sampling, minP, presencePenalty, frequencyPenalty, logitBias, logprobs } = settings;
    this.#draws = { ...sampling, minP, presencePenalty, frequencyPenalty };
    this.#constraint = constraint;
    this.#penalises = sampling.repetitionPenalty !== 1 || presencePenalty !== 0 || frequencyPenalty !== 0;
    const adjusts = minP || presencePenalty || frequencyPenalty || logitBias.size > 0;
    this.fitsKernel = !adjusts && logprobs === undefined && !constraint;
    this.followsTokens = this.#penalises || logitBias.size > 0 || constraint !== undefined;

    if (!this.#penalises && logitBias.size === 0) return;
    const edits = (this.#edits = new Edits());
    logitBias.forEach((bias, id) => edits.bias(id, bias));
    if (sampling.repetitionPenalty !== 1) for (const id of prompt) edits.count(id, 0);
  }

  get isConstrained(): boolean {
    return this.#constraint !== undefined;
  }

  /** Asks the constraint for the next token's mask, once. Gives a promise, which never rejects, until that has come. */
  prepare(): Promise<void> | undefined {
    if (this.#allowed || !this.#constraint) return this.#allowed?.pending;
    const keep = (mask: Int32Array | undefined) => void (this.#allowed = { mask });
    const fail = (error: unknown) => void (this.#allowed = { failure: { error } });
    try {
      const mask = this.#constraint.allowed();
      if (!(mask instanceof Promise)) return keep(mask);
      return (this.#allowed = { pending: mask.then(keep, fail) }).pending;
    } catch (error) {
      return fail(error);
    }
  }

  /** The draw of the token after `position`, once `prepare` gives no promise. It throws what the constraint threw. */
  draw(row: number, position: number): Draw {
    if (this.#allowed?.failure) throw this.#allowed.failure.error;
    const [edits, mask] = [this.#edits?.words, this.#allowed?.mask];
    return { row, position, settings: this.#draws, edits, mask, alternatives: this.settings.logprobs };
  }

  /** Takes in the answer's next token. */
  accept(id: number): void {
    this.#allowed = undefined;
    if (this.#penalises) this.#edits!.count(id, 1);
    this.#constraint?.accept(id);
  }

  dispose(): void {
    const constraint = this.#constraint;
    this.#constraint = undefined;
    constraint?.dispose();
  }
}

/** For a row that is only scored, or checked for being finite. */
export const SCORING: DrawSettings = {
  ...{ temperature: 0, topK: 0, topP: 1, minP: 0, seed: 0 },
  ...{ repetitionPenalty: 1, presencePenalty: 0, frequencyPenalty: 0 },
};
