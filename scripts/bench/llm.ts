// `npm run bench -- llm [model ...]`: wall-clock speed through `model.generate`, on random weights in real shapes.
import { devices, emptyCache, memoryStats } from "node-kernels";
import { loadModel, type GenerateOptions, type Model } from "node-kernels/llm";
import { readConfig } from "../../lib/llm/checkpoint/config.js";
import { cacheSizesOf } from "../../lib/llm/executor/capacity.js";
import { weightBytes } from "../../lib/llm/executor/load-parameters.js";
import { PAGE_SIZE } from "../../lib/llm/executor/metadata.js";
import { median, report, requireGpu, run, type Row } from "./harness.js";
import { folderOfShape } from "./support/model-folders.js";
import { MODEL_SHAPES } from "./support/model-shapes.js";
import { randomTokens } from "./support/random-model.js";

type Name = keyof typeof MODEL_SHAPES;

const [SHORT, LONG, DECODED] = [520, 8192, 128];
const ROUNDS = 7;
const MAIN: Name = "Qwen3.5-0.8B";
const SAMPLING = { temperature: 0.7, topK: 20, topP: 0.8, repetitionPenalty: 1.1 };

/** On an H100, in tok/s. The peers' figures are recorded ones; docs/performance.md says whose. */
const TARGETS: Record<string, Pick<Row, "peer" | "bound">> = {
  [`${MAIN}: decode after ${SHORT}`]: { peer: 742, bound: 1500 },
  [`${MAIN}: decode after ${LONG}`]: { peer: 484, bound: 1350 },
  [`${MAIN}: prefill ${SHORT}`]: { peer: 39_017, bound: 100_000 },
  [`${MAIN}: prefill ${LONG}`]: { peer: 45_292, bound: 150_000 },
  [`Llama-3.2-1B: decode after ${SHORT}`]: { bound: 1030 },
};

/** Prefill counts the time to the first token, and decode the tokens after it. */
async function timeOnce(model: Model, promptLength: number, options: GenerateOptions = {}) {
  const prompt = randomTokens(promptLength, model.vocabularySize);
  const times: number[] = [];
  const ids: number[] = [];
  model.reset();
  const start = performance.now();
  for await (const { id } of model.generate(prompt, {
    maxTokens: 1 + DECODED,
    stopTokens: [],
    seed: 1,
    // Random weights repeat themselves, which would flatter drafts.
    speculate: false,
    ...options,
  })) {
    times.push(performance.now());
    ids.push(id);
  }
  const [first, last] = [times[0]!, times.at(-1)!];
  return {
    prefill: (promptLength * 1000) / (first - start),
    decode: ((times.length - 1) * 1000) / (last - first),
    ids,
  };
}

async function time(model: Model, promptLength: number, options?: GenerateOptions) {
  const { ids } = await timeOnce(model, promptLength, options);
  const rounds = [];
  while (rounds.length < ROUNDS) rounds.push(await timeOnce(model, promptLength, options));
  if (rounds.some((round) => String(round.ids) !== String(ids)))
    throw new Error("The tokens differ between runs.");
  return {
    prefill: median(rounds.map(({ prefill }) => prefill)),
    decode: median(rounds.map(({ decode }) => decode)),
  };
}

/** NVML's draw is an average over a second, so it is read after more than that of decoding. */
async function tokensPerJoule(model: Model): Promise<number> {
  const decode = async () => (await timeOnce(model, SHORT, { maxTokens: 1024 })).decode;
  for (const start = performance.now(); performance.now() - start < 1100;) await decode();
  const query = run("nvidia-smi", ["--id=0", "--query-gpu=power.draw", "--format=csv,noheader,nounits"]);
  const [rate, { stdout: watts }] = await Promise.all([decode(), query]);
  return rate / Number(watts);
}

async function benchmark(name: Name): Promise<Row[]> {
  const folder = await folderOfShape(name);
  const rows: Row[] = [];
  const add = (label: string, ours: number, unit: string, rest: Partial<Row> = { isRate: true }) => {
    const work = `${name}: ${label}`;
    rows.push({ work, ours, unit, ...TARGETS[work], ...rest });
  };
  const { spec } = await readConfig(folder);
  const bytesAt = (context: number, withPredictor = false) => {
    const counted = withPredictor ? spec : { ...spec, predictor: undefined };
    const placement = { device: "cuda:0", dtype: "bfloat16" } as const;
    const { page, slot } = cacheSizesOf(counted, placement);
    // A step reads the state and writes it, and memory holds it and a saved copy.
    return weightBytes(counted, placement) + (page * context) / PAGE_SIZE + 2 * slot;
  };

  const maxContext = name === MAIN ? LONG + DECODED : 2048;
  emptyCache();
  const start = performance.now();
  using model = await loadModel(folder, { maxContext });
  add("load", performance.now() - start, "ms", name === MAIN ? { bound: 1500 } : {});
  const { memoryClockKHz, memoryBusBits } = devices()[0]!;
  const bandwidth = (memoryClockKHz * 2000 * memoryBusBits) / 8;
  for (const length of name === MAIN ? [SHORT, LONG] : [SHORT]) {
    const { prefill, decode } = await time(model, length);
    add(`prefill ${length}`, prefill, "tok/s");
    add(`decode after ${length}`, decode, "tok/s");
    add("  share of nominal bandwidth", (100 * decode * bytesAt(length + DECODED / 2)) / bandwidth, "%");
    if (name !== MAIN || length !== SHORT) continue;
    add("  cost of sampling", 100 * (decode / (await time(model, length, SAMPLING)).decode - 1), "%", {
      bound: 5,
    });
  }
  add(
    "memory over weights and cache",
    100 * ((memoryStats().liveBytes + memoryStats().cachedBytes) / bytesAt(maxContext, !!spec.predictor) - 1),
    "%",
    { bound: 15 },
  );
  add("energy", await tokensPerJoule(model), "tok/J");
  return rows;
}

requireGpu();
const rows: Row[] = [];
for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(MODEL_SHAPES)) {
  if (!(name in MODEL_SHAPES)) throw new Error(`The models are ${Object.keys(MODEL_SHAPES).join(", ")}.`);
  rows.push(...(await benchmark(name as Name)));
}
report("Best peer", rows);
