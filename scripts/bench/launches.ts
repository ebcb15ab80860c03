/** Checked launches of a run-time compiled kernel, beside CuPy's RawKernel. */
import assert from "node:assert/strict";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { compile, synchronize, Tensor } from "node-kernels";
import { medianMs, report, requireGpu, runPeer } from "./harness.js";

const CALLS = 20_000;
const ROUNDS = 9;
const SOURCE = `
  extern "C" __global__ void add_one(float* out, const float* x, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = x[i] + 1;
  }`;

requireGpu();
const cache = (process.env.NODE_KERNELS_COMPILE_CACHE = await mkdtemp(join(tmpdir(), "launches-")));
let edition = 0;
const compiling = await medianMs(ROUNDS, () => compile(`${SOURCE} // ${edition++}`));
const cached = await medianMs(ROUNDS, () => compile(SOURCE));
const addOne = (await compile(SOURCE)).getFunction("add_one");
await rm(cache, { recursive: true });

const x = Tensor.from(Float32Array.from({ length: 1024 }, Math.random));
const out = Tensor.empty([1024]);
const round = await medianMs(ROUNDS, () => {
  for (let i = 0; i < CALLS; i++) addOne.launch({ grid: 4, block: 256 }, out, x, 1024);
  return synchronize();
});
const expected = (await x.toArray()).map((value) => value + 1);
assert.deepEqual(await out.toArray(), expected);

const peer = await runPeer<{ launch: number }>("raw_kernel.py", SOURCE, String(CALLS), String(ROUNDS));
report("CuPy", [
  {
    work: "A launch on 1,024 floats",
    unit: "µs",
    ours: (round * 1000) / CALLS,
    peer: peer.launch,
    speedup: 1,
  },
  { work: "compile, new source", unit: "ms", ours: compiling },
  { work: "compile, from the disk cache", unit: "ms", ours: cached },
]);
