/** Decides when to verify a draft instead of decoding one token at a time. The output is the same either way. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";

// Costs and credit are times, in units of one ordinary decode step.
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

/** How an executor verifies a draft, and what that costs. */
export interface Verifier {
  readonly maxDraft: number;
  /** The fewest tokens of a launch, the last known one included. */
  readonly leastTokens: number;
  /** A drafter rests for at least this many tokens for each step's time that its last draft lost. */
  readonly restPerLoss: number;
  /** How many of this many draft tokens it takes. */
  trim(guesses: number): number;
  /** The passes over the weights that gave `results` tokens from a draft, the draft tokens in them, and their time. */
  tally(length: number, results: number): { passes: number; drafted: number; cost: number };
}

const VERIFY_COST = 1.3;
const LAUNCH_COST = 0.5;
const { verifyTokens: PASS_TOKENS, maxDraft } = MEGAKERNEL;

/** A launch of the megakernel verifies a few tokens in each pass, until one is rejected. A draft fills whole passes. */
const ON_MEGAKERNEL: Verifier = {
  maxDraft,
  leastTokens: PASS_TOKENS,
  restPerLoss: 0,
  trim: (guesses) => Math.max(0, Math.floor((1 + guesses) / PASS_TOKENS) * PASS_TOKENS - 1),
  tally(_, results) {
    const passes = Math.ceil(results / PASS_TOKENS);
    return { passes, drafted: passes * (PASS_TOKENS - 1), cost: passes * VERIFY_COST + LAUNCH_COST };
  },
};

/** The time that a drafter has saved lately, which it may spend on rejected drafts. */
class Account {
  #credit = FIRST_CREDIT;
  #rest = 0;
  #restsUntil = 0;

  constructor(readonly drafter: Drafter) {}

  isReady(tokens: readonly number[]): boolean {
    return tokens.length >= this.#restsUntil && this.drafter.hasGuess(tokens);
  }

  book(saved: number, position: number, leastRest = 0): void {
    this.#credit = Math.min(MAX_CREDIT, this.#credit + saved);
    if (saved > 0) this.#rest = 0;
    if (this.#credit >= 0) return;
    this.#credit = 0;
    this.#rest = Math.min(MAX_REST, Math.max(MIN_REST, leastRest, 2 * this.#rest));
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
  #last: { account: Account; cost: number; length: number } | undefined;

  /** Earlier drafters go first. */
  constructor(
    drafters: readonly Drafter[],
    prompt: Int32Array,
    private readonly verifier = ON_MEGAKERNEL,
  ) {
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

  /** Draft tokens for a launch that may generate `room` tokens; possibly none. */
  async draft(room: number): Promise<readonly number[]> {
    const { verifier } = this;
    const account = room >= verifier.leastTokens ? this.#ready() : undefined;
    // The kernel generates a token or more before it pauses, and by then the match may be gone.
    if (!account) this.#pausing?.book(-PAUSE_COST, this.#tokens.length);
    this.#pausing = undefined;
    if (!account) return [];
    const { guesses, cost } = await account.drafter.propose(
      this.#tokens,
      Math.min(verifier.maxDraft, room - 1),
    );
    const length = verifier.trim(guesses.length);
    this.#last = { account, cost, length };
    if (length === 0) this.record(0);
    return guesses.slice(0, length);
  }

  /** Records that verifying the last draft generated `results` tokens. */
  record(results: number): void {
    const { account, cost: drafting, length } = this.#last!;
    const { passes, drafted, cost } = this.verifier.tally(length, results);
    this.draftedTokens += drafted;
    this.acceptedTokens += results - passes;
    const saved = results - cost - drafting;
    account.book(saved, this.#tokens.length, -saved * this.verifier.restPerLoss);
  }

  #ready(): Account | undefined {
    return this.#accounts.find((account) => account.isReady(this.#tokens));
  }
}
