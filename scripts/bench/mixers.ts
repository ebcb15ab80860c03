// What a language model's layer does between its projections, in a batch: attention over pages, and Gated DeltaNet.
// test/attention and test/ops/delta-rule.test.ts check the results.
import { report, requireGpu, type Row } from "./harness.js";
import { repeat, timeDeltaNet, timePagedAttention, type Heads, type Step } from "./support/mixer-timing.js";

requireGpu();

const MODELS: Record<string, Heads> = {
  "Llama-3.2-1B": [32, 8, 64],
  "Llama-3.1-8B": [32, 8, 128],
  "Qwen3.5-0.8B": [8, 2, 256],
};
const STEPS: Record<string, Step> = {
  "8 decode after 520": repeat(8, [1, 520]),
  "64 decode after 520": repeat(64, [1, 520]),
  "256 decode after 128": repeat(256, [1, 128]),
  "63 decode after 128, one after 16,000": [...repeat(63, [1, 128]), [1, 16_000]],
  "a prompt of 520": [[520, 0]],
  "2,048 tokens after 6,144": [[2048, 6144]],
  "63 decode after 520, a prompt of 520": [...repeat(63, [1, 520]), [520, 0]],
};

const rows: Row[] = [];
const add = (work: string, { time, bytes }: { time: number; bytes: number }) =>
  rows.push({ work: `${work} (${(bytes / time / 1e6).toFixed(2)} TB/s)`, unit: "µs", ours: time });
for (const [model, heads] of Object.entries(MODELS)) {
  for (const [name, step] of Object.entries(STEPS)) {
    add(`${model} attention: ${name}`, await timePagedAttention(heads, step));
    add("  with an 8-bit cache", await timePagedAttention(heads, step, "uint8"));
  }
}
for (const [name, step] of Object.entries(STEPS))
  add(`Qwen3.5-0.8B DeltaNet: ${name}`, await timeDeltaNet([16, 16, 128], step));
report("", rows);
