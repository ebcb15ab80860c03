/**
 * The host's share of a classic torch call, beside `torch.ops` on the same binary and libtorch, which is `$PYTHON`'s.
 * The op runs on the CPU and does next to nothing, so this needs no GPU.
 */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { machine } from "node:os";
import { dirname, join } from "node:path";
import { getLocalKernel, Tensor, type Signatures } from "node-kernels";
import { variantFiles } from "../../test/support/hub/fixtures.js";
import { buildFixture } from "../../test/support/native.js";
import { inScratchFolder } from "../shell.js";
import { PYTHON, report, run, runPeer } from "./harness.js";

const CALLS = 100_000;
const ROUNDS = 9;
const TENSORS = 10_000;

/** Microseconds of CPU time a call, in the best round. */
function callTime(call: () => unknown): number {
  const rounds = Array.from({ length: ROUNDS }, () => {
    const start = process.cpuUsage();
    for (let i = 0; i < CALLS; i++) call();
    const { user, system } = process.cpuUsage(start);
    return (user + system) / CALLS;
  });
  return Math.min(...rounds);
}

const { stdout } = await run(PYTHON, [
  "-c",
  "import torch; print(torch.__version__, torch.__path__[0], sep='\\n')",
]);
const [version, libtorch] = stdout.split("\n") as [string, string];
const binary = await buildFixture("scripts/bench/support/classic-relu.cc", {
  flags: ["-O2", `-isystem${libtorch}/include`, `-L${libtorch}/lib`, "-ltorch_cpu", "-lc10"],
});

const signatures: Signatures = {
  ops: { relu: { parameters: [{ name: "out", role: "output", like: "input" }] } },
};
const relu = await inScratchFolder(async (folder) => {
  const variant = `torch${version.split(".", 2).join("")}-cxx11-cpu-${machine()}-linux`;
  for (const [path, bytes] of Object.entries(variantFiles(variant, { binary: readFileSync(binary) }))) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), bytes);
  }
  return (await getLocalKernel(folder, { backend: "cpu", libtorch, signatures })).ops.relu!;
});

const make = () => Tensor.zeros([1, 8], { device: "cpu" });
const [x, out, inputs] = [make(), make(), Array.from({ length: TENSORS }, make)];
let turn = 0;
// In the order of peers/torch_calls.py.
const measured: [work: string, ours: number, speedup?: number][] = [
  ["Output given", callTime(() => relu(out, x)), 1],
  ["Output allocated", callTime(() => relu.run(x).dispose()), 1],
  // Too many for the addon's cache of torch tensors.
  [`Output given, ${TENSORS} inputs in turn`, callTime(() => relu(out, inputs[turn++ % TENSORS]))],
];

const peer = await runPeer<number[]>("torch_calls.py", binary, ...[CALLS, ROUNDS, TENSORS].map(String));
console.log(`torch ${version}, Node ${process.version}`);
report(
  "torch.ops",
  measured.map(([work, ours, speedup], i) => ({ work, unit: "µs", ours, peer: peer[i], speedup })),
);
