/** Sets up speculation for an answer: on the megakernel, or on the general executor, which verifies a draft in one step. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { BlockDrafter, Executor, Place, Solo, Stint } from "../executor/executor.js";
import { PromptLookup } from "./prompt-lookup.js";
import { Speculation, type Draft, type Drafter, type Verifier } from "./speculation.js";

/** The most tokens in a step that verifies, unless a drafter has larger blocks. */
const STEP_TOKENS = 16;
/**
 * What a draft token adds to a decode step's time. The costs are fixed, because drafts that depended on the clock would
 * make rounding differ from run to run. On two cores, SmolLM2-135M measures about 0.07 in bfloat16 and 0.14 as Q5_0.
 * The GPU's figure is an estimate: there a step's time goes on launches and on reading the weights.
 */
const TOKEN_COST = { cpu: 0.1, gpu: 0.03 };
/**
 * A step of the general executor, in steps of the megakernel. These are estimates. Its launches count for little on a
 * model that is large enough to have a drafter, and for most of the time on a small one.
 */
const GENERAL_STEP = { withDrafter: 1.25, other: 2.5 };
/** How many tokens prompt lookup drafts from a match that has not proved itself. A CPU multiplies four rows in one pass. */
const FIRST_LOOKUP = { cpu: 3, gpu: STEP_TOKENS };
const REST_PER_LOSS = 16;
/** What a block drafter is credited with before its first draft, and the weight that each draft leaves to earlier ones. */
const FIRST_RECORD = { right: 3, wrong: 1 };
const MEMORY = 0.9;

/** Gives the sequence pages for `count` tokens beyond its own, and says where its newest token goes. */
type Reserve = (count: number) => Place;

/** One answer's drafts from a block drafter. */
export class BlockDrafts implements Drafter {
  /** How many guesses were accepted lately, and how many ended a draft. */
  #record = FIRST_RECORD;
  #last = { at: 0, guesses: [] as readonly number[] };

  constructor(
    private readonly drafter: BlockDrafter,
    private readonly reserve: Reserve,
    private readonly stepCost: (drafted: number) => number,
    /** A GPU pads its steps and is bound by reading the weights, so a shorter draft saves it next to nothing. */
    private readonly wantsWholeBlocks: boolean,
  ) {}

  hasGuess(): boolean {
    return true;
  }

  async propose(tokens: readonly number[], most: number): Promise<Draft> {
    const { drafter } = this;
    this.#judgeLast(tokens);
    const whole = Math.min(most, drafter.blockSize - 1);
    const count = this.wantsWholeBlocks ? whole : this.bestLength(whole);
    const guesses = await drafter.guess(tokens.at(-1)!, this.reserve(count), count);
    this.#last = { at: tokens.length, guesses };
    return { guesses, cost: drafter.relativeCost * this.stepCost(count) };
  }

  /** The length that gives the most tokens for its time, if each guess is as likely to be right as the latest were. */
  bestLength(most: number): number {
    const { right, wrong } = this.#record;
    const chance = right / (right + wrong);
    let [length, tokens] = [1, 1 + chance];
    for (; length < most; length++) {
      const more = tokens + chance ** (length + 1);
      if (more / this.stepCost(length + 1) <= tokens / this.stepCost(length)) break;
      tokens = more;
    }
    return length;
  }

  #judgeLast(tokens: readonly number[]): void {
    const { at, guesses } = this.#last;
    const miss = guesses.findIndex((guess, index) => guess !== tokens[at + index]);
    const { right, wrong } = this.#record;
    this.#record = {
      right: MEMORY * right + (miss < 0 ? guesses.length : miss),
      wrong: MEMORY * wrong + Number(miss >= 0),
    };
  }
}

/** For an answer that the megakernel samples. Undefined on a GPU that cannot verify drafts. */
export function speculationAlone(
  { verifies, predicts }: Solo,
  prompt: Int32Array,
  reserve: Reserve,
  stint: () => Stint,
): Speculation | undefined {
  const predictor: Drafter = {
    hasGuess: () => true,
    propose: (tokens) => stint().predict!(tokens, reserve(MEGAKERNEL.verifyTokens - 1).pages),
  };
  return verifies
    ? new Speculation([new PromptLookup(), ...(predicts ? [predictor] : [])], prompt)
    : undefined;
}

export function speculationOn(
  { device, drafter, solo, stepTokens }: Executor,
  prompt: Int32Array,
  reserve: Reserve,
): Speculation {
  const kind = device === "cpu" ? "cpu" : "gpu";
  const emptyCost = solo ? GENERAL_STEP[drafter ? "withDrafter" : "other"] : 1;
  const stepCost = (drafted: number) => emptyCost + drafted * TOKEN_COST[kind];
  const verifier: Verifier = {
    maxDraft: Math.min(stepTokens, Math.max(STEP_TOKENS, drafter?.blockSize ?? 0)) - 1,
    leastTokens: stepTokens > 1 ? 2 : Infinity,
    restPerLoss: REST_PER_LOSS,
    trim: (guesses) => guesses,
    tally: (drafted) => ({ passes: 1, drafted, cost: stepCost(drafted) }),
  };
  const drafters: Drafter[] = [new PromptLookup(FIRST_LOOKUP[kind])];
  if (drafter) drafters.push(new BlockDrafts(drafter, reserve, stepCost, kind === "gpu"));
  return new Speculation(drafters, prompt, verifier);
}
