// Text to vector with loadEmbedder, beside sentence-transformers in float16.
// `npm run bench -- embed [repo or folder]`; by default all-MiniLM-L6-v2.
import { readFileSync } from "node:fs";
import { loadEmbedder } from "node-kernels/llm";
import { assertClose } from "node-kernels/testing";
import { medianMs, report, requireGpu, runPeer } from "./harness.js";

requireGpu();
const [source = "sentence-transformers/all-MiniLM-L6-v2"] = process.argv.slice(2);
const prose = readFileSync(new URL("../../LICENSE", import.meta.url), "utf8").replace(/\s+/g, " ");
const passages = (count: number, characters: number) =>
  Array.from({ length: count }, (_, index) => prose.slice(140 * index, 140 * index + characters));
const CASES = [
  { name: "One text", texts: passages(1, 60), speedup: 8 },
  { name: "64 short texts", texts: passages(64, 100) },
  { name: "64 long texts", texts: passages(64, 620), speedup: 3 },
];

using model = await loadEmbedder(source);
const results = [];
for (const { name, texts, speedup } of CASES) {
  const tokens = texts.flatMap((text) => model.tokenize(text)).length;
  // V8 takes some hundreds of calls to optimize the code.
  for (const end = performance.now() + 1000; performance.now() < end;) await model.embed(texts);
  const ours = await medianMs(100, () => model.embed(texts));
  const tokenizing = await medianMs(20, () => texts.map((text) => model.tokenize(text)));
  console.log(`${name}: ${ours.toFixed(3)} ms, of which tokenizing takes ${tokenizing.toFixed(3)}`);
  results.push({
    work: `${name}, ${tokens} tokens`,
    unit: "ms",
    ours,
    speedup,
    last: (await model.embed(texts)).at(-1)!,
  });
}

const cases = JSON.stringify(CASES.map(({ texts }) => texts));
const peers = await runPeer<{ ms: number; last: number[] }[]>("embed.py", source, cases);
for (const [index, { last }] of results.entries())
  await assertClose(last, peers[index]!.last, { atol: 0.01 * Math.max(...last.map(Math.abs)), rtol: 0 });
report(
  "sentence-transformers",
  results.map((result, index) => ({ ...result, peer: peers[index]!.ms })),
);
