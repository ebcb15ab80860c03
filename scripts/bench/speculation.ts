// `npm run bench -- speculation`: the cost of a step that verifies, on random weights, and the gain on the trained
// chat model in the folder NODE_KERNELS_TEST_MODEL. With that set, the argument `trained` leaves the first out.
import { loadModel, type Generation, type Model } from "node-kernels/llm";
import { MegakernelStint } from "../../lib/llm/engine/stint.js";
import { PromptLookup } from "../../lib/llm/scheduler/prompt-lookup.js";
import { MEGAKERNEL } from "../../lib/runtime/native/kernel-constants.js";
import { median, report, requireGpu, type Row } from "./harness.js";
import { folderOfShape } from "./support/model-folders.js";
import { randomTokens } from "./support/random-model.js";
import { FREE_TASKS, GREEDY_OPTIONS, REPEATING_TASKS } from "./support/tasks.js";

const ROUNDS = 3;
const STEP_TOKENS = 256;

/** Times the tokens after the first, without drafts and with them in turn. */
async function compare(model: Model, generate: (speculate: boolean) => Generation) {
  const answers = new Set<string>();
  const once = async (speculate: boolean) => {
    model.reset();
    const [generation, ids] = [generate(speculate), [] as number[]];
    for await (const { id } of generation) ids.push(id);
    answers.add(String(ids));
    return generation.summary!;
  };
  const rounds = [];
  while (rounds.length <= ROUNDS) rounds.push({ plain: await once(false), drafted: await once(true) });
  if (answers.size > 1) throw new Error("The tokens differ between runs.");
  const timed = rounds.slice(1).sort((a, b) => a.drafted.generateMs - b.drafted.generateMs);
  return { ...timed[ROUNDS >> 1]!.drafted, plainMs: median(timed.map(({ plain }) => plain.generateMs)) };
}

const predict = Reflect.get(MegakernelStint.prototype, "predict");

/**
 * Times steps whose guesses are all right, which it arranges by replacing the drafters for good. With a
 * `predictedVocabulary`, the prediction head runs before each step, among that many tokens.
 */
async function stepCost(
  name: Parameters<typeof folderOfShape>[0],
  length: number,
  { bound, predictedVocabulary }: { bound?: number; predictedVocabulary?: number } = {},
): Promise<Row> {
  using model = await loadModel(await folderOfShape(name), { maxContext: length + STEP_TOKENS });
  const options = { maxTokens: STEP_TOKENS, stopTokens: [], speculate: false };
  const prompt = randomTokens(length, model.vocabularySize);
  const text = [...prompt];
  for await (const { id } of model.generate(prompt, options)) text.push(id);
  const truth = ({ length }: readonly number[], count: number) => ({
    guesses: text.slice(length, length + count),
    cost: 0,
  });
  PromptLookup.prototype.hasGuess = () => !predictedVocabulary;
  PromptLookup.prototype.propose = truth;
  MegakernelStint.prototype.predict = async function (tokens, pages) {
    await predict.call(this, Array<number>(tokens.length).fill(predictedVocabulary! - 1), pages);
    return truth(tokens, MEGAKERNEL.verifyTokens - 1);
  };
  const result = await compare(model, (speculate) => model.generate(prompt, { ...options, speculate }));
  const plainStep = result.plainMs / (result.generatedTokens - 1);
  const steps = result.draftedTokens / (MEGAKERNEL.verifyTokens - 1);
  const plainSteps = result.generatedTokens - 1 - result.acceptedTokens - steps;
  const ours = (result.generateMs / plainStep - plainSteps) / steps;
  const drafting = predictedVocabulary ? `, predicted among ${predictedVocabulary}` : "";
  return {
    work: `${name}: a step of ${MEGAKERNEL.verifyTokens} tokens after ${length}${drafting}`,
    ours,
    unit: "plain steps",
    bound,
  };
}

async function gains(folder: string): Promise<Row[]> {
  using model = await loadModel(folder, { maxContext: 2048 });
  const rows: Row[] = [];
  for (const [tasks, speedup] of [
    [REPEATING_TASKS, 2],
    [FREE_TASKS, 0.97],
  ] as const) {
    for (const [task, content] of Object.entries(tasks)) {
      const { generatedTokens, generateMs, plainMs, acceptedTokens, draftedTokens } = await compare(
        model,
        (speculate) =>
          model.chat([{ role: "user", content }], { ...GREEDY_OPTIONS, maxTokens: 256, speculate }),
      );
      const rate = (ms: number) => ((generatedTokens - 1) * 1000) / ms;
      const work = `${task}: ${generatedTokens} tokens, ${acceptedTokens} of ${draftedTokens} guesses accepted`;
      rows.push({ work, ours: rate(generateMs), peer: rate(plainMs), unit: "tok/s", isRate: true, speedup });
    }
  }
  return rows;
}

requireGpu();
const trained = process.env.NODE_KERNELS_TEST_MODEL;
const rows = trained ? await gains(trained) : [];
if (!trained) console.log("Set NODE_KERNELS_TEST_MODEL for the rows that need trained weights.");
if (process.argv[2] !== "trained") {
  rows.push(
    await stepCost("Qwen3.5-0.8B", 520, { bound: 1.3 }),
    await stepCost("Qwen3.5-0.8B", 8192),
    await stepCost("Qwen3.5-0.8B", 520, { predictedVocabulary: 32_768 }),
    await stepCost("Qwen3.5-0.8B", 520, { predictedVocabulary: 248_320 }),
    await stepCost("SmolLM2-135M", 520),
  );
}
report("Plain decoding", rows);
