// Calls, graphs, copies and start-up through the public API, beside PyTorch.
import assert from "node:assert/strict";
import { captureGraph, getKernel, synchronize, Tensor } from "node-kernels";
import { median, medianMs, PYTHON, report, requireGpu, run, runPeer } from "./harness.js";
import { timeCachedLoad } from "./support/cached-load.js";
import { shapeCycleRatio } from "./support/shape-cycle.js";

const CALLS = 20_000;
const GRAPH_KERNELS = 100;
const KIB = 1024;
const MIB = 1024 * KIB;
const GIB = 1024 * MIB;
/** Bytes, and round trips in a timed round. The targets are for the first and the last. */
const ROUND_TRIPS = [
  [4 * KIB, 2000],
  [100_000, 500],
  [3_000_000, 50],
  [40_000_000, 3],
  [256 * MIB, 1],
] as const;

requireGpu();
const addOne = await getKernel("builtin:add-one");

/** Microseconds for each of `count` steps enqueued back to back. */
async function microseconds(count: number, step: () => void): Promise<number> {
  const ms = await medianMs(9, () => {
    for (let i = 0; i < count; i++) step();
    return synchronize();
  });
  return (ms * 1000) / count;
}

async function roundTrip(input: Float32Array) {
  const x = Tensor.from(input);
  const y = addOne.run(x);
  const output = await y.toArray();
  x.dispose();
  y.dispose();
  return output;
}

async function randomArray(bytes: number): Promise<Float32Array> {
  using values = Tensor.randn([bytes / 4]);
  return await values.toArray();
}

async function timeRoundTrip(bytes: number, count: number): Promise<number> {
  const input = await randomArray(bytes);
  const output = await roundTrip(input);
  for (let i = 0; i < input.length; i++)
    if (output[i] !== Math.fround(input[i]! + 1)) assert.fail(`Element ${i} is wrong.`);
  const ms = await medianMs(7, async () => {
    for (let i = 0; i < count; i++) await roundTrip(input);
  });
  return (ms * 1000) / count;
}

/** The longest that the event loop goes without a turn while a tensor is read: the median of five reads. */
async function longestStall(tensor: Tensor): Promise<number> {
  const stalls: number[] = [];
  for (let round = 0; round < 5; round++) {
    let [last, longest, reading] = [performance.now(), 0, true];
    const read = tensor.toArray().finally(() => (reading = false));
    while (reading) {
      await new Promise(setImmediate);
      const now = performance.now();
      [last, longest] = [now, Math.max(longest, now - last)];
    }
    await read;
    stalls.push(longest);
  }
  return median(stalls);
}

/** The percentage of a core that a loop takes which enqueues a step and awaits it. */
async function busyShare(step: () => void): Promise<number> {
  const [before, start] = [process.cpuUsage(), performance.now()];
  for (let i = 0; i < 50; i++) {
    step();
    await synchronize();
  }
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 10 / (performance.now() - start);
}

/** From spawning a program to its first output. */
async function timeFirstResult(rounds: number, program: string, ...args: string[]): Promise<number> {
  const times: number[] = [];
  for (let round = 0; round < rounds; round++) {
    const start = performance.now();
    const running = run(program, args);
    running.child.stdout!.once("data", () => times.push(performance.now() - start));
    assert.equal(Number((await running).stdout), 2);
  }
  return median(times);
}

const small = Tensor.randn([1024]);
const smallOut = Tensor.empty([1024]);
const allocating = await microseconds(CALLS, () => addOne.run(small).dispose());
const undisposed = await microseconds(CALLS, () => void addOne.run(small));
const outputGiven = await microseconds(CALLS, () => addOne.ops.add_one(smallOut, small));
let calls = 0;
const newShapes = await microseconds(CALLS, () => {
  const part = small.slice(0, 0, 1 + (calls++ % 1000));
  addOne.run(part).dispose();
  part.dispose();
});
const graph = captureGraph(() => {
  for (let i = 0; i < GRAPH_KERNELS; i++) addOne.run(small).dispose();
});
const replay = (await microseconds(CALLS / GRAPH_KERNELS, () => graph.replay())) / GRAPH_KERNELS;

const roundTrips: number[] = [];
for (const [bytes, count] of ROUND_TRIPS) roundTrips.push(await timeRoundTrip(bytes, count));

const large = Tensor.randn([GIB / 4]);
const matrix = large.reshape([16384, -1]);
const terabytes = (bytes: number, us: number) => bytes / us / 1e6;
const streaming = await microseconds(20, () => addOne.run(large).dispose());
const cast = await microseconds(20, () => large.to("bfloat16").dispose());
const transposed = matrix.transpose();
const transpose = await microseconds(3, () => transposed.contiguous().dispose());
const fill = await microseconds(20, () => large.fill(2));
const fillsIn12Ms = Math.round(12_000 / fill);
const waiting = await busyShare(() => {
  for (let i = 0; i < fillsIn12Ms; i++) large.fill(2);
});
const stall = await longestStall(large.slice(0, 0, (256 * MIB) / 4));

const FIRST_RESULT = `
  import { getKernel, Tensor } from "node-kernels";
  const y = await getKernel("builtin:add-one").run(Tensor.from(new Float32Array(1024).fill(1)));
  console.log(String((await y.toArray())[0]));`;
const TORCH_FIRST_RESULT = "import torch; print((torch.ones(1024).cuda() + 1).cpu()[0].item(), flush=True)";
const start = await timeFirstResult(5, process.execPath, "--input-type=module", "--eval", FIRST_RESULT);
const cachedLoad = await timeCachedLoad();
const shapeCycle = await shapeCycleRatio();

type Timing =
  "allocating" | "outputGiven" | "newShapes" | "fill" | "replay" | "streaming" | "cast" | "transpose";
const torch = await runPeer<Record<Timing, number> & { roundTrips: number[] }>(
  "calls.py",
  JSON.stringify(ROUND_TRIPS),
);
const torchStart = await timeFirstResult(1, PYTHON, "-c", TORCH_FIRST_RESULT);

const bandwidth = (work: string, bytes: number, ours: number, peer: number) => ({
  work,
  unit: "TB/s",
  isRate: true,
  ours: terabytes(bytes, ours),
  peer: terabytes(bytes, peer),
});
report("PyTorch", [
  {
    work: "run on 1,024 floats, output disposed",
    unit: "µs",
    ours: allocating,
    peer: torch.allocating,
    speedup: 2,
  },
  { work: "... output left to the collector", unit: "µs", ours: undisposed, peer: torch.allocating },
  { work: "... output given", unit: "µs", ours: outputGiven, peer: torch.outputGiven },
  { work: "Slice and run, a new shape each call", unit: "µs", ours: newShapes, peer: torch.newShapes },
  { work: "200 shapes in turn over one shape, on the CPU", unit: "×", ours: shapeCycle, bound: 1.3 },
  { work: "Graph replay, a kernel", unit: "µs", ours: replay, peer: torch.replay, bound: 1.1 },
  ...ROUND_TRIPS.map(([bytes], i) => ({
    work: `Array in, add one, array out: ${bytes.toLocaleString("en")} bytes`,
    unit: "µs",
    ours: roundTrips[i]!,
    peer: torch.roundTrips[i],
    speedup: i === 0 || i === ROUND_TRIPS.length - 1 ? 2 : undefined,
  })),
  { ...bandwidth("Add one over 1 GiB", 2 * GIB, streaming, torch.streaming), speedup: 1 },
  bandwidth("Cast 1 GiB to bfloat16", 1.5 * GIB, cast, torch.cast),
  bandwidth("Transpose 1 GiB", 2 * GIB, transpose, torch.transpose),
  bandwidth("Fill 1 GiB", GIB, fill, torch.fill),
  { work: "Process start to first result", unit: "ms", ours: start, peer: torchStart, speedup: 7 },
  { work: "getKernel, pinned and cached", unit: "ms", ours: cachedLoad, bound: 10 },
  { work: "Longest event-loop stall in a 256 MiB read", unit: "ms", ours: stall, bound: 5 },
  { work: "A core's time while awaiting 12 ms steps", unit: "%", ours: waiting, bound: 20 },
]);
