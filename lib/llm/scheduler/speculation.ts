/** Decides when to verify a draft instead of decoding one token at a time. The output is the same either way. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";

// Costs and credit are times, in units of one ordinary decode step.
const VERIFY_COST = 1.3;
const LAUNCH_COST = 0.5;
const PAUSE_COST = 1;
const FIRST_CREDIT = 2;
const MAX_CREDIT = 8;
/** How many tokens a drafter is skipped for once its credit is spent. It doubles until a draft saves time. */
const MIN_REST = 8;
const MAX_REST = 128;

export interface Draft {
  readonly guesses: readonly number[];
  /** The time that drafting took, in ordinary decode steps. */
  readonly cost: number;
}

/** A source of draft tokens for one answer. `tokens` is the sequence so far, which only grows from call to call. */
export interface Drafter {
  /** Whether a draft is available. It is called while the kernel runs, so it must be quick and not use the GPU. */
  hasGuess(tokens: readonly number[]): boolean;
  /** Up to `count` tokens that may follow. */
  propose(tokens: readonly number[], count: number): Draft | Promise<Draft>;
}

export interface DraftCounts {
  /** How many draft tokens were verified, and how many of those were accepted. */
  readonly draftedTokens: number;
  readonly acceptedTokens: number;
}

/** The time that a drafter has saved lately, which it may spend on rejected drafts. */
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
  /** The drafter that the running launch is pausing for, and the one that made the last draft. */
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

  /** Whether the running decode launch should end early, so that a draft can be verified. */
  wantsPause(): boolean {
    return (this.#pausing ??= this.#ready()) !== undefined;
  }

  /**
   * Draft tokens for a launch that may generate `room` tokens; possibly none. The draft is trimmed so that, with the
   * last known token, it fills whole verification steps.
   */
  async draft(room: number): Promise<readonly number[]> {
    const account = room >= MEGAKERNEL.verifyTokens ? this.#ready() : undefined;
    // The kernel generates a token or more before it pauses, and by then the match may be gone.
    if (!account) this.#pausing?.book(-PAUSE_COST, this.#tokens.length);
    this.#pausing = undefined;
    if (!account) return [];
    const { guesses, cost } = await account.drafter.propose(
      this.#tokens,
      Math.min(MEGAKERNEL.maxDraft, room - 1),
    );
    this.#last = { account, cost };
    const steps = Math.floor((1 + guesses.length) / MEGAKERNEL.verifyTokens);
    if (steps === 0) this.record(0);
    return guesses.slice(0, Math.max(0, steps * MEGAKERNEL.verifyTokens - 1));
  }

  /** Records that verifying the last draft generated `results` tokens. */
  record(results: number): void {
    const steps = Math.ceil(results / MEGAKERNEL.verifyTokens);
    this.draftedTokens += steps * (MEGAKERNEL.verifyTokens - 1);
    this.acceptedTokens += results - steps;
    const { account, cost } = this.#last!;
    account.book(results - steps * VERIFY_COST - LAUNCH_COST - cost, this.#tokens.length);
  }

  #ready(): Account | undefined {
    return this.#accounts.find((account) => account.isReady(this.#tokens));
  }
}
