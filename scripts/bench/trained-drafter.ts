// `npm run bench -- trained-drafter MODEL DRAFTER [ROW...]`: what a trained DFlash drafter gains on free text.
import { loadModel, type Model } from "node-kernels/llm";
import { DFlash } from "../../lib/llm/dflash/dflash.js";
import { BlockDrafts } from "../../lib/llm/scheduler/drafting.js";
import { PromptLookup } from "../../lib/llm/scheduler/prompt-lookup.js";
import { Speculation } from "../../lib/llm/scheduler/speculation.js";
import { report, type Row } from "./harness.js";
import { FREE_TASKS, GREEDY_OPTIONS } from "./support/tasks.js";

const ROWS = { accepted, default: byDefault, "no-lookup": withoutLookup, wrong: alwaysWrong };
const [target, drafter, ...asked] = process.argv.slice(2);
if (!target || !drafter || !asked.every((name) => name in ROWS)) {
  console.error(`Name a chat model, its drafter, and any of these rows: ${Object.keys(ROWS).join(", ")}.`);
  process.exit(2);
}
using plain = await loadModel(target, { maxContext: 512 });
using drafting = await loadModel(target, { maxContext: 512, drafter });

const undoings: (() => void)[] = [];
/** Replaces a method for the rest of the row. */
function replace<Owner, Name extends keyof Owner>(owner: Owner, name: Name, method: Owner[Name]): void {
  const original = owner[name];
  owner[name] = method;
  undoings.push(() => void (owner[name] = original));
}
const stopLookup = () => replace(PromptLookup.prototype, "hasGuess", () => false);

/** The tokens after each answer's first, and their time, for each of the models. They answer in turns. */
async function answerAll(models: Model[], stopTokens?: number[]) {
  const totals = models.map(() => ({ tokens: 0, ms: 0 }));
  for (const content of Object.values(FREE_TASKS)) {
    for (const [index, model] of models.entries()) {
      model.reset();
      const options = { ...GREEDY_OPTIONS, maxTokens: 256, stopTokens, speculate: model === drafting };
      const generation = model.chat([{ role: "user", content }], options);
      while (!(await generation.next()).done);
      totals[index]!.tokens += generation.summary!.generatedTokens - 1;
      totals[index]!.ms += generation.summary!.generateMs;
    }
  }
  return totals;
}

async function rates(work: string, stopTokens?: number[]): Promise<Row> {
  const totals = await answerAll([plain, drafting], stopTokens);
  const [peer, ours] = totals.map(({ tokens, ms }) => (1000 * tokens) / ms) as [number, number];
  return { work, ours, peer, unit: "tok/s", isRate: true };
}

/** As the `dflash` package counts: every step verifies a whole block, and the model's own token is included. */
async function accepted(): Promise<Row> {
  let steps = 0;
  stopLookup();
  replace(BlockDrafts.prototype, "bestLength", (most) => most);
  replace(Speculation.prototype, "record", () => void steps++);
  const { tokens } = (await answerAll([drafting]))[0]!;
  return { work: `Accepted length, over ${tokens} tokens`, ours: tokens / steps, unit: "tokens a step" };
}

function byDefault(): Promise<Row> {
  return rates("Default settings");
}

function withoutLookup(): Promise<Row> {
  stopLookup();
  return rates("The drafter without prompt lookup");
}

async function alwaysWrong(): Promise<Row> {
  const guess = Reflect.get(DFlash.prototype, "guess");
  stopLookup();
  replace(DFlash.prototype, "guess", async function (this: DFlash, ...block) {
    return (await guess.apply(this, block)).fill(0);
  });
  return { ...(await rates("A drafter that is always wrong, over 256 tokens", [])), speedup: 0.95 };
}

const rows: Row[] = [];
for (const [name, measure] of Object.entries(ROWS)) {
  if (asked.length === 0 || asked.includes(name)) rows.push(await measure());
  for (const undo of undoings.splice(0)) undo();
}
report("Plain decoding", rows);
