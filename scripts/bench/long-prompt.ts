// `npm run bench -- long-prompt [--tokens N] [--tokenizer REPO] [MODEL [SCORER ...]]`: the wait for the first token
// after a very long prompt, with compression and without. The models have real shapes and random weights.
import { readdirSync, readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { devices } from "node-kernels";
import { Scorer, scorerSpec } from "../../lib/llm/compress/scorer.js";
import { openExecutor } from "../../lib/llm/executor/open-executor.js";
import { describeModel } from "../../lib/llm/families/index.js";
import { loadTokenizer, type CompressOptions } from "../../lib/llm/index.js";
import { Model } from "../../lib/llm/model.js";
import { Runner } from "../../lib/llm/runner/runner.js";
import { median, report, type Row } from "./harness.js";
import { randomWeights } from "./support/device-weights.js";
import { shapeNamed } from "./support/model-shapes.js";
import { randomTokens } from "./support/random-model.js";

const KEEP = 0.05;
const QUESTION = "Which of these steps has to be repeated after the driver is upgraded, and why?";

const { values, positionals } = parseArgs({
  options: {
    tokens: { type: "string", default: "131072" },
    tokenizer: { type: "string", default: "HuggingFaceTB/SmolLM2-135M-Instruct" },
  },
  allowPositionals: true,
});
const [name = "Qwen3.5-27B", ...named] = positionals;
const scorers = named.length > 0 ? named : ["Qwen3-0.6B"];
const tokens = Number(values.tokens);
const device = devices().length > 0 ? "cuda:0" : "cpu";
const tokenizer = await loadTokenizer(values.tokenizer);

const docs = new URL("../../docs/", import.meta.url);
const lines = readdirSync(docs)
  .filter((file) => file.endsWith(".md"))
  .flatMap((file) => readFileSync(new URL(file, docs), "utf8").match(/^[A-Z].{60,}/gm) ?? []);

/** A question on lines of this project's manual, in a random order, so that no prefix is ever cached. */
function messagesOf(length: number, seed: number) {
  const text = randomTokens(length / 8, lines.length, seed).map((line) => lines[line]);
  const content = tokenizer.decode(tokenizer.encode(text.join("\n")).slice(0, length));
  return [{ role: "user", content: `${content}\n\n${QUESTION}` }];
}

async function firstTokenMs(model: Model, messages: ReturnType<typeof messagesOf>, options: CompressOptions) {
  model.reset();
  const start = performance.now();
  const answer = model.chat(messages, { maxTokens: 1, stopTokens: [], ...options });
  await answer.next();
  const ms = performance.now() - start;
  await answer.return?.();
  return ms;
}

const specOf = (shape: string, context?: number) => ({
  ...describeModel(shapeNamed(shape), shape, context),
  predictor: undefined,
});
const spec = specOf(name, tokens + 256);
const { executor } = await openExecutor(spec, randomWeights(spec), device, 1, () => {});
const runner = Runner.ofExecutor(executor, tokenizer, { stopTokens: [] });
const prompts = [1, 2, 3].map((seed) => messagesOf(tokens, seed));

const timed: [scorer: string, ms: number][] = [];
for (const shape of scorers) {
  const own = scorerSpec(specOf(shape), shape);
  const scorer = await Scorer.open(own, randomWeights(own), tokenizer, device, () => {});
  const model = new Model(runner, scorer);
  const times = [];
  for (const messages of prompts)
    times.push(await firstTokenMs(model, messages, { compress: { keep: KEEP } }));
  console.error(`${shape}: ${times.map(Math.round).join(", ")} ms`);
  timed.push([shape, median(times)]);
  scorer.runner.dispose();
}
const whole = await firstTokenMs(new Model(runner), prompts[0]!, {});
runner.dispose();
report(
  "Whole prompt",
  timed.map(([scorer, ms]): Row => {
    const work = `${name}: first token after ${tokens}, keeping ${KEEP}, scored by ${scorer}`;
    return { work, ours: ms, peer: whole, unit: "ms", speedup: 8 };
  }),
);
