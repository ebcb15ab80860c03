// `npm run bench -- scheduler`: the host's CPU time for one step of a batch, from planning it to streaming its text. The
// executor's logits cost nothing. A GPU waits for the host only if this takes longer than a step; the bound is half a step.
import { loadTokenizer, type GenerateOptions } from "node-kernels/llm";
import type { Executor } from "../../lib/llm/executor/executor.js";
import { Runner } from "../../lib/llm/runner/runner.js";
import { Tensor } from "../../lib/runtime/tensor/tensor.js";
import { report, type Row } from "./harness.js";
import { randomTokens } from "./support/random-model.js";

const TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SETTINGS: GenerateOptions[] = [{}, { repetitionPenalty: 1.1 }, { logprobs: 0 }];
/** The rates that an H100 is to reach, in tokens a second: with Llama-3.2-1B, and with Llama-3.1-8B. */
const BATCHES = [
  { sequences: 64, rate: 36_000 },
  { sequences: 256, rate: 25_000 },
];
/** Sampling is the device's work, so a tiny vocabulary keeps it out of the figures. */
const VOCABULARY = 64;
const [PROMPT_TOKENS, STEPS] = [128, 1000];

function executorOf(sequences: number): Executor {
  const logits = Tensor.randn([sequences, VOCABULARY], { seed: 1, device: "cpu" });
  const nothing = () => undefined;
  return {
    ...{ device: "cpu", dtype: "float32", vocabularySize: VOCABULARY, maxContext: 4096 },
    ...{ pageSize: 64, pages: 8192, slots: 0, stepTokens: 4096 },
    ...{ accept: nothing, copyPage: nothing, copySlot: nothing, dispose: nothing },
    step(segments) {
      using rows = logits.slice(0, 0, segments.filter(({ outputs }) => outputs > 0).length);
      return Promise.resolve(rows.clone());
    },
  };
}

async function stepMicroseconds(runner: Runner, options: GenerateOptions): Promise<number> {
  const read = async (_: unknown, index: number) => {
    const prompt = randomTokens(PROMPT_TOKENS, VOCABULARY, index + 1);
    const answer = runner.generate(prompt, { ...options, maxTokens: STEPS, stopTokens: [] });
    while (!(await answer.next()).done);
  };
  const start = process.cpuUsage();
  await Promise.all(Array.from({ length: runner.sequences }, read));
  const { user, system } = process.cpuUsage(start);
  return (user + system) / STEPS;
}

const tokenizer = await loadTokenizer(TOKENIZER);
const rows: Row[] = [];
for (const { sequences, rate } of BATCHES) {
  const runner = Runner.ofExecutor(executorOf(sequences), tokenizer, { stopTokens: [], sequences });
  for (const options of SETTINGS) {
    await stepMicroseconds(runner, options);
    const ours = await stepMicroseconds(runner, options);
    rows.push({
      work: `${sequences} sequences, ${JSON.stringify(options)}`,
      ours,
      unit: "µs",
      bound: (0.5e6 * sequences) / rate,
    });
  }
}
report("", rows);
