/** Times the Hub's torch kernels beside the same binaries under `torch.ops`. `torch-check.ts` checks their results. */
import { captureGraph, Event, synchronize, Tensor, type Shape } from "node-kernels";
import { resolveKernel } from "../../lib/hub/resolve.js";
import { detectHost } from "../../lib/loaders/detect-host.js";
import { sharedLibrariesIn } from "../../lib/loaders/elf/index.js";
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

requireGpu();
const silu = (await load("activation")).ops.silu_and_mul!;
const [flash2, flash3, relu] = [await load("flash-attn2"), await load("flash-attn3"), await load("relu")];

const [small, smallOut] = [random([1, 1024], "float32"), Tensor.empty([1, 512])];
const [large, largeOut] = [random([16384, 8192]), Tensor.empty([16384, 4096], { dtype: "bfloat16" })];
const reluOut = Tensor.empty([1, 1024]);
const causalAttention = (kernel: typeof flash2, shape: Shape) => {
  const [q, k, v] = [random(shape), random(shape), random(shape)];
  return () => kernel.run(q, k, v, { causal: true }).dispose();
};

const graph = captureGraph(() => {
  for (let i = 0; i < GRAPH_CALLS; i++) silu(smallOut, small);
});

// Until the garbage of loading has been collected and the call path compiled, any figure is too high.
await callTime(() => silu(smallOut, small));

// A device time within 3% of the peer's counts as the same. The order is that of peers/torch_kernels.py.
const measured: [work: string, ours: number, speedup?: number][] = [
  ["silu_and_mul, 1,024 floats, output given", await callTime(() => silu(smallOut, small)), 2],
  ["silu_and_mul, 1,024 floats, output allocated", await callTime(() => silu.run(small).dispose()), 2],
  ["silu_and_mul, 1,024 floats, in a graph of 100", await callTime(() => graph.replay(), GRAPH_CALLS)],
  ["relu (classic), 1,024 floats, output given", await callTime(() => relu.ops.relu!(reluOut, small)), 1],
  ["flash-attn3, 128 tokens, a call", await callTime(causalAttention(flash3, [1, 128, 4, 128]))],
  ["silu_and_mul, 256 MiB, device time", await deviceTime(() => silu(largeOut, large)), 0.97],
  [
    "flash-attn2, causal, [4, 4096, 32, 64], device time",
    await deviceTime(causalAttention(flash2, [4, 4096, 32, 64])),
    0.97,
  ],
  [
    "flash-attn3, causal, [4, 4096, 16, 128], device time",
    await deviceTime(causalAttention(flash3, [4, 4096, 16, 128])),
    0.97,
  ],
];

const binaries = await Promise.all(["activation", "flash-attn2", "flash-attn3", "relu"].map(binaryOf));
const peer = await runPeer<number[]>(
  "torch_kernels.py",
  ...[CALLS, GRAPH_CALLS, LAUNCHES, ROUNDS].map(String),
  ...binaries,
);
report(
  "torch.ops",
  measured.map(([work, ours, speedup], i): Row => ({ work, unit: "µs", ours, peer: peer[i], speedup })),
);
