/** A stretch of one sequence on the megakernel. It keeps the MTP head's KV cache up to date, and drafts with that head. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { Launch, Stint } from "../executor/executor.js";
import type { Sampling } from "../sampling/options.js";
import type { Decoder } from "./decoder.js";

/**
 * Tokenizers give common tokens low ids. So drafting reads only the first rows of the LM head: enough to cover
 * `RECENT_SHARE` of the recent tokens, and at least this many.
 */
const MIN_VOCABULARY = 32_768;
const RECENT_TOKENS = 64;
const RECENT_SHARE = 0.95;
/** The launch overhead of one draft, in ordinary decode steps. */
const LAUNCHES_COST = 0.2;

/** The bytes of weights that a step reads: in the model, and in its MTP head apart from the LM head. */
export interface StepBytes {
  readonly model: number;
  readonly predictor: number;
}

export class MegakernelStint implements Stint {
  /** Rewrites the MTP head's row for the last verification's final token, which the draft had wrong. */
  #mendLastRow: (() => void) | undefined;

  constructor(
    private readonly decoder: Decoder,
    private readonly stepBytes: StepBytes,
    private readonly slot: number,
    private readonly sampling: Sampling,
  ) {}

  interrupt(): void {
    this.decoder.interrupt();
  }

  async decode(launch: Launch, steps: number, wantsPause: () => boolean): Promise<void> {
    const results: number[] = [];
    await this.decoder.decode(this.#start(launch, results), steps, wantsPause);
    this.decoder.follow(launch, results);
  }

  async verify(launch: Launch, draft: readonly number[]): Promise<void> {
    const results: number[] = [];
    const verified = this.decoder.verify(this.#start(launch, results), draft);
    try {
      // Accepted tokens always equal the draft, so the MTP head can take in the draft before verification ends. The
      // token after the draft is not known yet, and any will do for now.
      this.decoder.follow(launch, [...draft, 0]);
    } finally {
      await verified;
    }
    this.#mendLastRow = () => this.decoder.follow(launch, results.slice(-1), results.length - 1);
  }

  async predict(
    tokens: readonly number[],
    pages: readonly number[],
  ): Promise<{ guesses: number[]; cost: number }> {
    const { decoder, slot, stepBytes } = this;
    const { spec } = decoder.executor;
    const recent = tokens.slice(-RECENT_TOKENS).sort((a, b) => a - b);
    const common = recent[Math.floor(RECENT_SHARE * (recent.length - 1))]!;
    const vocabulary = Math.min(spec.vocabulary, Math.max(MIN_VOCABULARY, common + 1));
    const guesses: number[] = [];
    const steps = MEGAKERNEL.verifyTokens - 1;
    // The head's first step writes that row itself.
    this.#mendLastRow = undefined;
    const run = {
      token: tokens.at(-1)!,
      position: tokens.length - 2,
      pages,
      slot,
      sampling: { ...this.sampling, stopTokens: [] },
      onResult: (token: number) => token >= 0 && guesses.push(token),
    };
    await decoder.predict(run, steps, vocabulary);
    const bytes = stepBytes.predictor + 2 * vocabulary * spec.hidden;
    return { guesses, cost: LAUNCHES_COST + (steps * bytes) / stepBytes.model };
  }

  /** Gives the launch with the sequence's settings. It adds its results to `results`. */
  #start(launch: Launch, results: number[]) {
    this.#mendLastRow?.();
    this.#mendLastRow = undefined;
    const onResult = (result: number) => {
      results.push(Math.max(result, 0));
      launch.onResult(result);
    };
    return { ...launch, onResult, slot: this.slot, sampling: this.sampling };
  }
}
