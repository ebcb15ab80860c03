// `npm run bench -- scheduler`: the host's CPU time for one step, over an executor whose logits cost nothing.
import type { Executor } from "../../lib/llm/executor/executor.js";
import { Runner } from "../../lib/llm/runner/runner.js";
import type { GenerateOptions } from "../../lib/llm/sampling/options.js";
import { Tensor } from "../../lib/runtime/tensor/tensor.js";
import { report, type Row } from "./harness.js";
import { randomTokens } from "./support/random-model.js";

const SETTINGS: GenerateOptions[] = [
  {},
  { temperature: 0.7, topK: 20, topP: 0.8, repetitionPenalty: 1.1 },
  { temperature: 0.7 },
  { temperature: 1 },
  { temperature: 1, topP: 0.9 },
  { logprobs: 5 },
];
const TOKENS = 640;

/** A few likely tokens, 10 to 18 above a normal tail. */
async function logitsOf(rows: number, vocabulary: number): Promise<Tensor<"float32">> {
  const normal = await Tensor.randn([rows * vocabulary], { seed: 1, device: "cpu" }).toArray();
  const values = normal.map((value, at) => (at % vocabulary < 8 ? 18 - (at % vocabulary) : 2.5 * value));
  return Tensor.from(values, { shape: [rows, vocabulary], device: "cpu" });
}

function executorOf(logits: Tensor<"float32">): Executor {
  const nothing = () => undefined;
  return {
    ...{ device: "cpu", dtype: "float32", vocabularySize: logits.shape[1]!, maxContext: 4096 },
    ...{ pageSize: 32, pages: 8192, slots: 0, stepTokens: 8192 },
    step: (segments) =>
      Promise.resolve(
        logits.slice(
          0,
          0,
          segments.reduce((sum, { outputs }) => sum + outputs, 0),
        ),
      ),
    accept: nothing,
    copyPage: nothing,
    copySlot: nothing,
    dispose: nothing,
  };
}

async function stepMicroseconds(runner: Runner, options: GenerateOptions): Promise<number> {
  const maxTokens = TOKENS / Math.min(runner.sequences, 16);
  const read = async (_: unknown, index: number) => {
    const answer = runner.generate(randomTokens(100, 256, index + 1), {
      ...options,
      maxTokens,
      speculate: false,
    });
    while (!(await answer.next()).done);
  };
  const start = process.cpuUsage();
  await Promise.all(Array.from({ length: runner.sequences }, read));
  const { user, system } = process.cpuUsage(start);
  return (user + system) / maxTokens;
}

const rows: Row[] = [];
for (const [vocabulary, sequences] of [
  [49_152, 1],
  [49_152, 64],
  [248_320, 1],
] as const) {
  using logits = await logitsOf(sequences, vocabulary);
  const runner = Runner.ofExecutor(executorOf(logits), undefined, { stopTokens: [], sequences });
  for (const options of SETTINGS) {
    await stepMicroseconds(runner, options);
    const work = `${sequences} × ${vocabulary} logits, ${JSON.stringify(options)}`;
    rows.push({ work, ours: await stepMicroseconds(runner, options), unit: "µs" });
  }
}
report("", rows);
