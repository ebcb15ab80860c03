// The Triton kernel of `init --triton`, exported and called from Node, beside the same function in Python.
import { devices, getLocalKernel, synchronize, Tensor } from "node-kernels";
import { exportProject } from "../../lib/builder/export/export.js";
import { scaffoldProject } from "../../lib/builder/scaffold.js";
import { inScratchFolder } from "../shell.js";
import { medianMs, PYTHON, report, requireGpu, runPeer } from "./harness.js";

/** A device time within 3% of the peer's counts as the same. */
const SAME = 0.97;
/** The first is bound by the host. The others are too large for the L2 cache, and bound by the GPU. */
const CASES = [
  { work: "A small call", shape: [8, 1024], calls: 5000, speedup: 3 },
  { work: "Device time", shape: [65_536, 2048], calls: 30, speedup: SAME },
  { work: "Device time", shape: [100_001, 1200], calls: 30, speedup: SAME },
  { work: "Device time", shape: [100_000, 999], calls: 30, speedup: SAME },
];

requireGpu();
await inScratchFolder(async (directory) => {
  await scaffoldProject({
    directory,
    repoId: "bench/rms-norm",
    license: "Apache-2.0",
    backends: [],
    triton: true,
  });
  await exportProject(directory, {
    python: PYTHON,
    capabilities: [devices()[0]!.computeCapability.join(".")],
  });
  const kernel = await getLocalKernel(directory);

  const ours: number[] = [];
  for (const { shape, calls } of CASES) {
    using x = Tensor.randn(shape, { dtype: "bfloat16" });
    using weight = Tensor.randn(shape.slice(1), { dtype: "bfloat16" });
    const ms = await medianMs(5, () => {
      for (let i = 0; i < calls; i++) kernel.run(x, weight).dispose();
      return synchronize();
    });
    ours.push((ms * 1000) / calls);
  }
  const peer = await runPeer<number[]>("exported.py", directory, JSON.stringify(CASES));
  report(
    "Triton in Python",
    CASES.map(({ work, shape, speedup }, i) => ({
      work: `${work}, ${shape.join(" × ")}`,
      unit: "µs",
      ours: ours[i]!,
      peer: peer[i],
      speedup,
    })),
  );
});
