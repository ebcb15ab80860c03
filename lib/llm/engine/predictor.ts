import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { Decoder } from "./decoder.js";
import type { Layout } from "./layout.js";
import type { Sampling } from "../sampling/options.js";
import type { Draft, Drafter } from "../scheduler/speculation.js";

/**
 * Tokenizers give common tokens low ids. So drafting reads only the first rows of the LM head: enough to cover
 * `RECENT_SHARE` of the recent tokens, and at least this many.
 */
const MIN_VOCABULARY = 32_768;
const RECENT_TOKENS = 64;
const RECENT_SHARE = 0.95;
/** The launch overhead of one draft, in ordinary decode steps. */
const LAUNCHES_COST = 0.2;

/** Drafts with the checkpoint's multi-token prediction (MTP) head: one extra layer, run on its own output. */
export class Predictor implements Drafter {
  constructor(
    private readonly decoder: Decoder,
    private readonly layout: Layout,
    private readonly sampling: Sampling,
  ) {}

  hasGuess(): boolean {
    return true;
  }

  async propose(tokens: readonly number[]): Promise<Draft> {
    const { shape, weights, predictor } = this.layout;
    const recent = tokens.slice(-RECENT_TOKENS).sort((a, b) => a - b);
    const common = recent[Math.floor(RECENT_SHARE * (recent.length - 1))]!;
    const vocabulary = Math.min(shape.vocabulary, Math.max(MIN_VOCABULARY, common + 1));
    const guesses: number[] = [];
    const launch = {
      position: tokens.length - 2,
      sampling: { ...this.sampling, stopTokens: [] },
      onResult: (token: number) => token >= 0 && guesses.push(token),
    };
    const steps = MEGAKERNEL.verifyTokens - 1;
    await this.decoder.predict(launch, tokens.at(-1)!, steps, vocabulary);
    const modelSize = predictor!.token.matrix.offset;
    const stepSize = weights.length - modelSize + vocabulary * shape.hidden;
    return { guesses, cost: LAUNCHES_COST + (steps * stepSize) / modelSize };
  }
}
