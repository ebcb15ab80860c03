/**
 * Times the Hub's torch kernels beside the same binaries under `torch.ops`. `torch-check.ts` checks their results.
 * Arguments name the kernels to time; by default, all four.
 */
import { captureGraph, Event, synchronize, Tensor, type Kernel, type Shape } from "node-kernels";
import { resolveKernel } from "../../lib/hub/resolve.js";
import { detectHost } from "../../lib/loaders/detect-host.js";
import { sharedLibrariesIn } from "../../lib/loaders/elf/index.js";
import { declared } from "../../lib/toolchain/packages.js";
import { median, medianMs, report, requireGpu, runPeer, type Row } from "./harness.js";
import { load, random } from "./support/torch-case.js";

const CALLS = 10_000;
const GRAPH_CALLS = 100;
const LAUNCHES = 10;
const ROUNDS = 7;

/** Microseconds a call, back to back, with one wait at the end. */
async function callTime(call: () => unknown, callsEach = 1): Promise<number> {
  const total = await medianMs(ROUNDS, () => {
    for (let i = 0; i < CALLS; i += callsEach) call();
    return synchronize();
  });
  return (total * 1000) / CALLS;
}

/** Microseconds a launch, by the GPU's clock. */
async function deviceTime(call: () => unknown): Promise<number> {
  const times: number[] = [];
  for (let round = 0; round <= ROUNDS; round++) {
    call();
    const start = new Event().record();
    for (let i = 0; i < LAUNCHES; i++) call();
    times.push(((await start.elapsed(new Event().record())) * 1000) / LAUNCHES);
  }
  return median(times.slice(1));
}

async function binaryOf(name: string): Promise<string> {
  const { directory } = await resolveKernel(`kernels-community/${name}`, detectHost(), {});
  return sharedLibrariesIn(directory)[0]!;
}

/** Microseconds, and how many times faster than the peer they must be. */
type Figure = [work: string, ours: number, speedup?: number];
/** A device time within 3% of the peer's counts as the same. */
const SAME = 0.97;

function causalAttention(kernel: Kernel, shape: Shape) {
  const [q, k, v] = [random(shape), random(shape), random(shape)];
  return () => kernel.run(q, k, v, { causal: true }).dispose();
}

async function activation({ ops }: Kernel): Promise<Figure[]> {
  const silu = ops.silu_and_mul!;
  const [small, smallOut] = [random([1, 1024], "float32"), Tensor.empty([1, 512])];
  const [large, largeOut] = [random([16384, 8192]), Tensor.empty([16384, 4096], { dtype: "bfloat16" })];
  const graph = captureGraph(() => {
    for (let i = 0; i < GRAPH_CALLS; i++) silu(smallOut, small);
  });
  return [
    ["1,024 floats, output given", await callTime(() => silu(smallOut, small)), 2],
    ["1,024 floats, output allocated", await callTime(() => silu.run(small).dispose()), 2],
    ["1,024 floats, in a graph of 100", await callTime(() => graph.replay(), GRAPH_CALLS)],
    ["256 MiB, device time", await deviceTime(() => silu(largeOut, large)), SAME],
  ];
}

async function classicRelu({ ops }: Kernel): Promise<Figure[]> {
  const relu = ops.relu!;
  const [small, smallOut] = [random([1, 1024], "float32"), Tensor.empty([1, 1024])];
  const [large, largeOut] = [random([16384, 4096], "float32"), Tensor.empty([16384, 4096])];
  return [
    ["1,024 floats, output given", await callTime(() => relu(smallOut, small)), 1],
    ["1,024 floats, output allocated", await callTime(() => relu.run(small).dispose()), 1],
    ["256 MiB, device time", await deviceTime(() => relu(largeOut, large)), SAME],
  ];
}

const attentionTime = async (kernel: Kernel, shape: Shape): Promise<Figure> => [
  `causal, [${shape.join(", ")}], device time`,
  await deviceTime(causalAttention(kernel, shape)),
  SAME,
];

/** Each kernel's figures are in the order of peers/torch_kernels.py. */
const WORK: Record<string, (kernel: Kernel) => Promise<Figure[]>> = {
  activation,
  relu: classicRelu,
  "flash-attn2": async (kernel) => [await attentionTime(kernel, [4, 4096, 32, 64])],
  "flash-attn3": async (kernel) => [
    ["128 tokens, a call", await callTime(causalAttention(kernel, [1, 128, 4, 128]))],
    await attentionTime(kernel, [4, 4096, 16, 128]),
  ],
};

requireGpu();
const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(WORK);
const rows: Row[] = [];
const binaries: Record<string, string> = {};
for (const name of names) {
  const measure = declared("timed kernel", WORK, name);
  const kernel = await load(name);
  // Until the garbage of loading has been collected and the call path compiled, any figure is too high.
  if (rows.length === 0) await measure(kernel);
  for (const [work, ours, speedup] of await measure(kernel))
    rows.push({ work: `${name}, ${work}`, unit: "µs", ours, speedup });
  binaries[name] = await binaryOf(name);
}

const peer = await runPeer<number[]>(
  "torch_kernels.py",
  ...[CALLS, GRAPH_CALLS, LAUNCHES, ROUNDS].map(String),
  JSON.stringify(binaries),
);
report(
  "torch.ops",
  rows.map((row, i) => ({ ...row, peer: peer[i] })),
);
