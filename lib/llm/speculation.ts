/** When to verify a draft in place of decoding plainly. The tokens are the same either way. */

/** The tokens of a step that verifies, and the most in a draft, as in cuda/megakernel/megakernel.h. */
export const VERIFY_TOKENS = 4;
const MAX_DRAFT = 32 * VERIFY_TOKENS - 1;

// Costs and credit are in plain steps.
const VERIFY_COST = 1.3;
const LAUNCH_COST = 0.5;
const PAUSE_COST = 1;
const FIRST_CREDIT = 2;
const MAX_CREDIT = 8;
/** The tokens that a drafter sits out once its credit is spent. They double until a draft pays. */
const MIN_REST = 8;
const MAX_REST = 128;

export interface Draft {
  readonly guesses: readonly number[];
  /** The time that making it took, in plain steps. */
  readonly cost: number;
}

/** A source of guesses for one answer. `tokens` is the text so far, which only grows from call to call. */
export interface Drafter {
  /** Asked while the kernel runs, so it must be quick and leave the GPU alone. */
  hasGuess(tokens: readonly number[]): boolean;
  /** Up to `count` tokens that may follow. */
  propose(tokens: readonly number[], count: number): Draft | Promise<Draft>;
}

export interface DraftCounts {
  /** The guesses that were verified, and those of them that were right. */
  readonly draftedTokens: number;
  readonly acceptedTokens: number;
}

/** The time that a drafter has saved lately, which it may spend on wrong guesses. */
class Account {
  #credit = FIRST_CREDIT;
  #rest = 0;
  #restsUntil = 0;

  constructor(readonly drafter: Drafter) {}

  isReady(tokens: readonly number[]): boolean {
    return tokens.length >= this.#restsUntil && this.drafter.hasGuess(tokens);
  }

  book(saved: number, position: number): void {
    this.#credit = Math.min(MAX_CREDIT, this.#credit + saved);
    if (saved > 0) this.#rest = 0;
    if (this.#credit >= 0) return;
    this.#credit = 0;
    this.#rest = Math.min(MAX_REST, Math.max(MIN_REST, 2 * this.#rest));
    this.#restsUntil = position + this.#rest;
  }
}

export class Speculation implements DraftCounts {
  draftedTokens = 0;
  acceptedTokens = 0;
  readonly #tokens: number[];
  readonly #accounts: Account[];
  /** Who made the launch pause, and who made the last draft. */
  #pausing: Account | undefined;
  #last: { account: Account; cost: number } | undefined;

  /** Earlier drafters go first. */
  constructor(drafters: readonly Drafter[], prompt: Int32Array) {
    this.#accounts = drafters.map((drafter) => new Account(drafter));
    this.#tokens = [...prompt];
  }

  add(token: number): void {
    this.#tokens.push(token);
  }

  /** Whether plain decoding should make way for a draft. */
  wantsPause(): boolean {
    return (this.#pausing ??= this.#ready()) !== undefined;
  }

  /** Guesses for a launch of at most `room` results, or none. With the last known token, they fill whole steps. */
  async draft(room: number): Promise<readonly number[]> {
    const account = room >= VERIFY_TOKENS ? this.#ready() : undefined;
    // The kernel ran on for a token or more, and the guess may be gone.
    if (!account) this.#pausing?.book(-PAUSE_COST, this.#tokens.length);
    this.#pausing = undefined;
    if (!account) return [];
    const { guesses, cost } = await account.drafter.propose(this.#tokens, Math.min(MAX_DRAFT, room - 1));
    this.#last = { account, cost };
    const steps = Math.floor((1 + guesses.length) / VERIFY_TOKENS);
    if (steps === 0) this.record(0);
    return guesses.slice(0, Math.max(0, steps * VERIFY_TOKENS - 1));
  }

  /** Follows the launch of a draft. */
  record(results: number): void {
    const steps = Math.ceil(results / VERIFY_TOKENS);
    this.draftedTokens += steps * (VERIFY_TOKENS - 1);
    this.acceptedTokens += results - steps;
    const { account, cost } = this.#last!;
    account.book(results - steps * VERIFY_COST - LAUNCH_COST - cost, this.#tokens.length);
  }

  #ready(): Account | undefined {
    return this.#accounts.find((account) => account.isReady(this.#tokens));
  }
}
