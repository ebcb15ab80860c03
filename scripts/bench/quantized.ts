// `npm run bench -- quantized [--only write|decode|prefill|batches] [MODEL[:FORMAT] ...]`: wall-clock speed of GGUF
// models through `model.generate`, on random weights in real shapes. The format is Q4_K_M unless one is named.
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { emptyCache } from "node-kernels";
import { loadModel, type Model } from "node-kernels/llm";
import { median, medianMs, report, requireGpu, type Row } from "./harness.js";
import { ggufOfShape } from "./support/model-folders.js";
import type { Mix } from "./support/random-gguf.js";
import { decodeRate, newPrompt, tokenTimes } from "./support/token-times.js";

const [SHORT, LONG, STEPS, ROUNDS] = [520, 8192, 128, 3];
const BATCHES = [
  [8, SHORT],
  [64, 128],
] as const;

/** On an H100, in tok/s. The peer's figure is the better recorded one of llama.cpp v0.9.0 and vLLM 0.26. */
const TARGETS: Record<string, Pick<Row, "peer" | "bound">> = {
  "Llama-3.1-8B: decode after 520": { peer: 259, bound: 530 },
  "Llama-3.1-8B: prefill 520": { peer: 22_156, bound: 22_500 },
  "Llama-3.1-8B: prefill 8192": { peer: 36_444, bound: 36_500 },
  "Llama-3.1-8B: 8 after 520": { peer: 1898, bound: 3200 },
  "Llama-3.1-8B: 64 after 128": { peer: 10_542, bound: 14_000 },
  "Qwen3.5-27B: load": { bound: 4 },
  "Qwen3.5-27B: decode after 520": { peer: 91, bound: 165 },
  "Qwen3.5-27B: prefill 520": { peer: 3322 },
  "Qwen3.5-27B: prefill 8192": { peer: 11_356, bound: 11_400 },
  "Qwen3.5-27B: 8 after 520": { peer: 705 },
  "Qwen3.5-27B: 64 after 128": { peer: 3674 },
  "Qwen3-30B-A3B: decode after 520": { peer: 281, bound: 700 },
  "Qwen3-30B-A3B: prefill 520": { peer: 10_858 },
  "Qwen3-30B-A3B: prefill 8192": { peer: 37_932 },
  "Qwen3-30B-A3B: 8 after 520": { peer: 1222 },
  "Qwen3-30B-A3B: 64 after 128": { peer: 5834 },
};

async function soloRate(model: Model, steps: number): Promise<number> {
  const times = await tokenTimes(model, newPrompt(model, SHORT), (count) => count <= steps);
  return (steps * 1000) / (times.at(-1)! - times[0]!);
}

async function benchmark(label: string, wants: (part: string) => boolean): Promise<Row[]> {
  const [name, mix] = label.split(":") as [string, Mix?];
  const folder = await ggufOfShape(name, mix);
  const rows: Row[] = [];
  const add = (part: string, ours: number, unit = "tok/s") => {
    const work = `${label}: ${part}`;
    rows.push({ work, ours, unit, isRate: unit === "tok/s", ...TARGETS[work] });
  };
  const sizes = await Promise.all((await readdir(folder)).map((file) => stat(join(folder, file))));
  add("file", sizes.reduce((sum, { size }) => sum + size, 0) / 1e9, "GB");
  if (!["decode", "prefill", "batches"].some(wants)) return rows;

  emptyCache();
  const start = performance.now();
  using model = await loadModel(folder, { maxContext: LONG + STEPS, sequences: wants("batches") ? 64 : 1 });
  add("load", (performance.now() - start) / 1000, "s");
  if (wants("decode")) {
    await soloRate(model, 8);
    const rates = [];
    while (rates.length < ROUNDS) rates.push(await soloRate(model, STEPS));
    add(`decode after ${SHORT}`, median(rates));
  }
  for (const length of wants("prefill") ? [SHORT, LONG] : []) {
    const prefill = async () => {
      for await (const token of model.generate(newPrompt(model, length), { maxTokens: 1 })) void token;
    };
    add(`prefill ${length}`, (length * 1000) / (await medianMs(ROUNDS, prefill)));
  }
  for (const [count, length] of wants("batches") ? BATCHES : [])
    add(`${count} after ${length}`, await decodeRate(model, Array<number>(count).fill(length), STEPS));
  return rows;
}

const { values, positionals } = parseArgs({
  options: { only: { type: "string", multiple: true } },
  allowPositionals: true,
});
if (values.only?.join() !== "write") requireGpu();
for (const label of positionals.length > 0 ? positionals : ["Llama-3.1-8B", "Qwen3.5-27B", "Qwen3-30B-A3B"])
  report("Best peer", await benchmark(label, (part) => values.only?.includes(part) ?? true));
