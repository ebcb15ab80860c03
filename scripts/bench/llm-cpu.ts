// `npm run bench -- llm-cpu FILE.gguf ...`: models on the CPU through `model.generate`, beside llama.cpp on the same
// files and cores. It runs `$LLAMA_BENCH`, or else the `llama-bench` on PATH. Use one that was built for
// this processor: conda-forge's build 9222 has no AVX code, and decodes several times more slowly.
import { availableParallelism, cpus } from "node:os";
import { basename } from "node:path";
import { loadModel, type Model } from "node-kernels/llm";
import { median, report, run, type Row } from "./harness.js";
import { randomTokens } from "./support/random-model.js";

const PROMPTS = [16, 512];
const DECODED = 64;
const ROUNDS = 5;
const THREADS = availableParallelism();

/** In tok/s. Prefill counts the time to the first token, and decode the tokens after it. */
async function timeOurs(model: Model, promptLength: number) {
  const prompt = randomTokens(promptLength, model.vocabularySize);
  const options = { maxTokens: 1 + DECODED, stopTokens: [], temperature: 0, speculate: false };
  const [prefills, decodes]: [number[], number[]] = [[], []];
  for (let round = 0; round <= ROUNDS; round++) {
    model.reset();
    const start = performance.now();
    const times: number[] = [];
    const tokens = model.generate(prompt, options)[Symbol.asyncIterator]();
    while (!(await tokens.next()).done) times.push(performance.now());
    prefills.push((promptLength * 1000) / (times[0]! - start));
    decodes.push(((times.length - 1) * 1000) / (times.at(-1)! - times[0]!));
  }
  return { prefill: median(prefills.slice(1)), decode: median(decodes.slice(1)) };
}

/** In tok/s: the median rate of a prompt of `prompt` tokens, or of decoding `decoded` tokens after `depth`. */
async function timePeer(file: string, { prompt = 0, decoded = 0, depth = 0 }): Promise<number> {
  const flags = { m: file, p: prompt, n: decoded, d: depth, t: THREADS, r: ROUNDS, ngl: 0, o: "json" };
  const args = Object.entries(flags).flatMap(([flag, value]) => [`-${flag}`, String(value)]);
  const { stdout } = await run(process.env.LLAMA_BENCH ?? "llama-bench", args);
  return median((JSON.parse(stdout) as [{ samples_ts: number[] }])[0].samples_ts);
}

const files = process.argv.slice(2);
if (files.length === 0) {
  console.error("Name one or more GGUF files, such as SmolLM2-135M-Instruct in BF16, Q8_0 and Q4_K_M.");
  process.exit(2);
}
console.log(`${cpus()[0]?.model}, ${THREADS} threads, Node ${process.version}`);
const rows: Row[] = [];
for (const file of files) {
  using model = await loadModel(file, { device: "cpu", maxContext: 1024 });
  for (const prompt of PROMPTS) {
    const { prefill, decode } = await timeOurs(model, prompt);
    const row = (work: string, ours: number, peer: number) =>
      ({
        work: `${basename(file, ".gguf")}: ${work} ${prompt}`,
        unit: "tok/s",
        isRate: true,
        ours,
        peer,
      }) satisfies Row;
    rows.push(row("prefill", prefill, await timePeer(file, { prompt })), {
      ...row("decode after", decode, await timePeer(file, { decoded: DECODED, depth: prompt })),
      speedup: 0.5,
    });
  }
}
report("llama.cpp", rows);
