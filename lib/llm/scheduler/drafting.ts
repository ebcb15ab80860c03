/** Sets up speculation for an answer: on the megakernel, or on the general executor, which verifies a draft in one step. */
import { MEGAKERNEL } from "../../runtime/native/kernel-constants.js";
import type { Executor, Place, Solo, Stint } from "../executor/executor.js";
import { PromptLookup } from "./prompt-lookup.js";
import { Speculation, type Drafter, type Verifier } from "./speculation.js";

/** The most tokens in a step that verifies, unless a drafter has larger blocks. */
const STEP_TOKENS = 16;
/**
 * What a draft token adds to a decode step's time. The costs are fixed, because drafts that depended on the clock would
 * make rounding differ from run to run. On one core, SmolLM2-135M measures 0.09 in bfloat16 and 0.24 as Q4_K_M. The
 * GPU's figure is an estimate: there a step's time goes on launches and on reading the weights.
 */
const TOKEN_COST = { cpu: 0.15, gpu: 0.03 };
/**
 * A step of the general executor, in steps of the megakernel. These are estimates. Its launches count for little on a
 * model that is large enough to have a drafter, and for most of the time on a small one.
 */
const GENERAL_STEP = { withDrafter: 1.25, other: 2.5 };
/** The time that prompt lookup may stake on a match that has not proved itself. */
const FIRST_STAKE = 0.5;
const REST_PER_LOSS = 16;

/** Gives the sequence pages for `count` tokens beyond its own, and says where its newest token goes. */
type Reserve = (count: number) => Place;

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
  const tokenCost = TOKEN_COST[device === "cpu" ? "cpu" : "gpu"];
  const emptyCost = solo ? GENERAL_STEP[drafter ? "withDrafter" : "other"] : 1;
  const stepCost = (drafted: number) => emptyCost + drafted * tokenCost;
  const verifier: Verifier = {
    maxDraft: Math.min(stepTokens, Math.max(STEP_TOKENS, drafter?.blockSize ?? 0)) - 1,
    leastTokens: stepTokens > 1 ? 2 : Infinity,
    restPerLoss: REST_PER_LOSS,
    trim: (guesses) => guesses,
    tally: (drafted) => ({ passes: 1, drafted, cost: stepCost(drafted) }),
  };
  const drafters: Drafter[] = [new PromptLookup(Math.floor(FIRST_STAKE / tokenCost))];
  if (drafter) {
    drafters.push({
      hasGuess: () => true,
      async propose(tokens, most) {
        const count = Math.min(most, drafter.blockSize - 1);
        const guesses = await drafter.guess(tokens.at(-1)!, reserve(count), count);
        return { guesses, cost: drafter.relativeCost * stepCost(count) };
      },
    });
  }
  return new Speculation(drafters, prompt, verifier);
}
