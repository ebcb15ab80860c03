/** When to verify a draft in place of decoding plainly. The tokens are the same either way. */

/** The tokens of a step that verifies, and the most in a draft, as in cuda/megakernel/megakernel.h. */
export const VERIFY_TOKENS = 4;
const MAX_DRAFT = 32 * VERIFY_TOKENS - 1;

/** Leaving plain decoding and coming back costs one or two steps, so a draft has paid once it saves more. */
const PAYING_TOKENS = 3;
/** The plain tokens after a draft that did not pay. They double with each such draft in a row. */
const MIN_REST = 16;
const MAX_REST = 128;

/** A source of guesses for one answer. */
export interface Drafter {
  /** Up to `count` tokens that may follow `tokens`, which only grows from call to call. */
  propose(tokens: readonly number[], count: number): number[];
}

export interface DraftCounts {
  /** The guesses that were verified, and those of them that were right. */
  readonly draftedTokens: number;
  readonly acceptedTokens: number;
}

export class Speculation implements DraftCounts {
  draftedTokens = 0;
  acceptedTokens = 0;
  readonly #tokens: number[];
  #rest = 0;
  #restsUntil = 0;
  #pausing = false;

  constructor(
    private readonly drafter: Drafter,
    prompt: Int32Array,
  ) {
    this.#tokens = [...prompt];
  }

  add(token: number): void {
    this.#tokens.push(token);
  }

  /** Whether plain decoding should make way for a draft. */
  wantsPause(): boolean {
    return (this.#pausing ||= this.#propose(VERIFY_TOKENS).length > 0);
  }

  /** Guesses for a launch of at most `room` results, or none. */
  draft(room: number): number[] {
    const draft = this.#propose(room);
    // The kernel ran on for a token or more, and the draft may be gone.
    if (this.#pausing && draft.length === 0) this.record(0);
    this.#pausing = false;
    return draft;
  }

  /** Follows the launch of a draft. */
  record(results: number): void {
    const steps = Math.ceil(results / VERIFY_TOKENS);
    this.draftedTokens += steps * (VERIFY_TOKENS - 1);
    this.acceptedTokens += results - steps;
    this.#rest =
      results - steps >= PAYING_TOKENS ? 0 : Math.min(MAX_REST, Math.max(MIN_REST, 2 * this.#rest));
    this.#restsUntil = this.#tokens.length + this.#rest;
  }

  /** With the last known token, the guesses fill whole steps. */
  #propose(room: number): number[] {
    if (room < VERIFY_TOKENS || this.#tokens.length < this.#restsUntil) return [];
    const draft = this.drafter.propose(this.#tokens, Math.min(MAX_DRAFT, room - 1));
    return draft.slice(0, Math.max(0, draft.length - ((draft.length + 1) % VERIFY_TOKENS)));
  }
}
