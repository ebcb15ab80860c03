// `npm run bench -- drafter`: the cost of a DFlash drafter's cycle on Qwen3.5-27B as Q4_K_M, in plain decode steps.
// The weights are random, so each block of guesses is replaced by one of which a set number are right.
import { loadModel, type Model } from "node-kernels/llm";
import { DFlash } from "../../lib/llm/dflash/dflash.js";
import { median, report, requireGpu } from "./harness.js";
import { folderOfShape, ggufOfShape } from "./support/model-folders.js";
import { qwen3 } from "./support/model-shapes.js";
import { randomTokens } from "./support/random-model.js";

const TARGET = "Qwen3.5-27B";
const DRAFTER = qwen3({
  architectures: ["DFlashDraftModel"],
  vocab_size: 248_320,
  hidden_size: 5120,
  intermediate_size: 17_408,
  num_hidden_layers: 5,
  num_attention_heads: 32,
  num_target_layers: 64,
  dflash_config: { target_layer_ids: [1, 16, 31, 46, 61], mask_token_id: 248_070 },
});
/** The tokens that a cycle gives. */
const ACCEPTED = 7;
/** At this temperature the noise decides each token. So rounding does not, and prompt lookup finds nothing. */
const ANSWER = { maxTokens: 256, stopTokens: [], temperature: 1000, topK: 0, topP: 1, seed: 1 };
const prompt = randomTokens(520, 150_000);

requireGpu();
const [target, drafter] = await Promise.all([ggufOfShape(TARGET), folderOfShape("DFlash", DRAFTER)]);

async function answer(model: Model, speculate: boolean) {
  const [ids, times] = [[] as number[], [] as number[]];
  for await (const { id } of model.generate(prompt, { ...ANSWER, speculate })) {
    ids.push(id);
    times.push(performance.now());
  }
  return { ids, stepMs: (times.at(-1)! - times[0]!) / (times.length - 1) };
}

const alone = await loadModel(target, { maxContext: 1024 });
const plain = await answer(alone, false).finally(() => alone.dispose());
const truth = [...prompt, ...plain.ids];
using model = await loadModel(target, { maxContext: 1024, drafter });

// eslint-disable-next-line @typescript-eslint/unbound-method -- It is called on a drafter below.
const { guess } = DFlash.prototype;
/** The median time from one guess to the next. */
async function cycleMs(runsDrafter: boolean): Promise<number> {
  const starts: number[] = [];
  DFlash.prototype.guess = async function (token, place, count) {
    starts.push(performance.now());
    if (runsDrafter) await guess.call(this, token, place, count);
    const right = truth.slice(place.position + 1, place.position + 1 + count);
    return right.map((id, at) => (at === ACCEPTED - 1 ? id ^ 1 : id));
  };
  const { ids } = await answer(model, true);
  if (String(ids) !== String(plain.ids)) throw new Error("The drafter changed the answer.");
  return median(starts.slice(1).map((start, at) => start - starts[at]!));
}

const [verifying, cycle] = [await cycleMs(false), await cycleMs(true)];
// Its own guesses are as good as always wrong.
DFlash.prototype.guess = guess;
const wrong = await answer(model, true);
const inSteps = (work: string, ms: number, bound: number) => ({
  work: `${TARGET}: ${work}`,
  ours: ms / plain.stepMs,
  unit: "steps",
  bound,
});
report("", [
  { work: `${TARGET}: a plain step`, ours: plain.stepMs, unit: "ms" },
  inSteps(`verifying 16 tokens, and taking back ${16 - ACCEPTED}`, verifying, 1.35),
  inSteps("the whole cycle, with the drafter", cycle, 1.7),
  {
    work: `${TARGET}: the rate with a drafter that is always wrong`,
    ours: plain.stepMs / wrong.stepMs,
    unit: "of plain",
    isRate: true,
    bound: 0.95,
  },
]);
