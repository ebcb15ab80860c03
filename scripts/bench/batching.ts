// `npm run bench -- batching [--device cpu] [model ...]`: many answers at once, on random weights in real shapes.
import { parseArgs } from "node:util";
import { devices, type DeviceName } from "node-kernels";
import { loadModel, type Model } from "node-kernels/llm";
import { median, report, type Row } from "./harness.js";
import { folderOfShape } from "./support/model-folders.js";
import { randomTokens } from "./support/random-model.js";
import { decodeRate, newPrompt, prefilled, tokenTimes } from "./support/token-times.js";

/** The sizes for each kind of device. A CPU would take hours to prefill the GPU's. */
const GPU = {
  models: ["Llama-3.2-1B", "Qwen3.5-0.8B", "Llama-3.1-8B"],
  batches: [
    [8, 520],
    [64, 520],
    [256, 128],
  ],
  mixed: [1, 2, 3, 17, 100],
  others: 63,
  short: 520,
  long: 8192,
  steps: 128,
};
const CPU: typeof GPU = {
  models: ["SmolLM2-135M"],
  batches: [
    [1, 32],
    [8, 32],
    [64, 32],
  ],
  mixed: [1, 2, 3, 17],
  others: 7,
  short: 32,
  long: 512,
  steps: 16,
};

/** On an H100. The peer's figures are recorded ones, of vLLM 0.26. */
const TARGETS: Record<string, Pick<Row, "peer" | "bound">> = {
  "Llama-3.2-1B: 8 after 520": { peer: 3189, bound: 7000 },
  "Llama-3.2-1B: 64 after 520": { peer: 16_474, bound: 36_000 },
  "Llama-3.2-1B: first token after 520, beside 63": { bound: 25 },
  "Llama-3.2-1B: longest pause of 63, beside a prompt of 8192": { bound: 25 },
  "Qwen3.5-0.8B: 64 after 520": { peer: 10_767, bound: 28_000 },
  "Qwen3.5-0.8B: prefill 520": { peer: 9060, bound: 131_000 },
  "Qwen3.5-0.8B: prefill 8192": { peer: 157_177, bound: 277_000 },
  "Llama-3.1-8B: prefill 520": { peer: 18_838, bound: 32_000 },
  "Llama-3.1-8B: 8 after 520": { peer: 1187, bound: 1450 },
  "Llama-3.1-8B: 64 after 520": { peer: 7643, bound: 8800 },
  "Llama-3.1-8B: 256 after 128": { peer: 16_611, bound: 25_000 },
};

/** The wait for a new prompt's first token, and the longest pause that it causes in other answers. */
async function interruption(model: Model, others: number[], length: number) {
  const prompts = await prefilled(model, others);
  let [start, end] = [Infinity, Infinity];
  const answers = prompts.map((prompt) => tokenTimes(model, prompt, () => end === Infinity));
  await tokenTimes(model, newPrompt(model, 1), (count) => count < 4);
  start = performance.now();
  end = (await tokenTimes(model, newPrompt(model, length), () => false))[0]!;
  const pauses = (await Promise.all(answers)).flatMap((times) =>
    times.slice(1).map((time, at) => (time > start ? time - times[at]! : 0)),
  );
  return { firstToken: end - start, pause: Math.max(...pauses) };
}

/** The median of the prompts' tokens a second, each up to its first token and alone. */
async function prefillRate(model: Model, lengths: number[]): Promise<number> {
  const rates = [];
  for (const length of lengths) {
    const prompt = newPrompt(model, length);
    const start = performance.now();
    const [end] = await tokenTimes(model, prompt, () => false);
    rates.push((1000 * length) / (end! - start));
  }
  return median(rates);
}

async function benchmark(name: string, device: DeviceName, sizes: typeof GPU): Promise<Row[]> {
  const { batches, mixed, others, short, long, steps } = sizes;
  const sequences = Math.max(...batches.map(([count]) => count!));
  using model = await loadModel(await folderOfShape(name), {
    device,
    sequences,
    maxContext: long,
  });
  const rows: Row[] = [];
  const add = (label: string, ours: number, unit: string, bound?: number) => {
    const work = `${name}: ${label}`;
    rows.push({ work, ours, unit, isRate: unit !== "ms", bound, ...TARGETS[work] });
    console.error(`${work}: ${ours.toFixed(1)} ${unit}`);
  };
  const equal = (count: number, length: number) => Array<number>(count).fill(length);

  await decodeRate(model, [short, short], steps);
  add(`prefill ${short}`, await prefillRate(model, equal(9, short)), "tok/s");
  // No graph has been captured for these.
  const unseen = [-3, -2, -1, 1, 2, 3].map((sixteenths) => Math.round(short * (1 + sixteenths / 16)));
  add(`prefill near ${short}, new lengths`, await prefillRate(model, unseen), "tok/s");
  add(`prefill ${long}`, await prefillRate(model, equal(3, long)), "tok/s");
  for (const [count, length] of batches)
    add(`${count} after ${length}`, await decodeRate(model, equal(count!, length!), steps), "tok/s");
  // The total must never fall as sequences are added.
  let fewer: number | undefined;
  for (const count of mixed) {
    const lengths = randomTokens(count, 2 * short).map((length) => length + 1);
    const rate = await decodeRate(model, lengths, steps);
    add(`${count} of mixed lengths`, rate, "tok/s", fewer);
    fewer = rate;
  }
  const beside = (length: number) => interruption(model, equal(others, short), length);
  add(`first token after ${short}, beside ${others}`, (await beside(short)).firstToken, "ms");
  add(`longest pause of ${others}, beside a prompt of ${long}`, (await beside(long)).pause, "ms");
  return rows;
}

const { values, positionals } = parseArgs({
  options: { device: { type: "string" } },
  allowPositionals: true,
});
const device = (values.device ?? (devices().length > 0 ? "cuda" : "cpu")) as DeviceName;
const sizes = device === "cpu" ? CPU : GPU;
const rows: Row[] = [];
for (const name of positionals.length > 0 ? positionals : sizes.models) {
  rows.push(...(await benchmark(name, device, sizes)));
}
report("vLLM", rows);
