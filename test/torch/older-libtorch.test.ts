import { machine } from "node:os";
import { join } from "node:path";
import { expect, it } from "vitest";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { describeGpu } from "../support/gpu.js";
import { runScript } from "../support/process.js";
import { buildTorchFixture, kernelFolder } from "./helpers.js";

// This needs no GPU. It runs with the GPU tests because it fetches a second libtorch, of 530 MB.
describeGpu("libtorch 2.11, which only prints why a call failed", () => {
  it(
    "gives a classic kernel's error text to the caller, and none to stderr",
    { timeout: 600_000 },
    async () => {
      const libtorch = join(await ensurePackages("torch-2.11"), "torch");
      const library = await buildTorchFixture("kernel.cc", 10);
      const folder = await kernelFolder(`torch211-cxx11-cpu-${machine()}-linux`, library);
      const { stdout, stderr } = await runScript(`
      const { ops } = await nk.getLocalKernel(...${JSON.stringify([folder, { backend: "cpu", libtorch }])});
      return failure(() => ops.scale(nk.Tensor.from([1], { dtype: "int32", device: "cpu" })));`);
      expect(stderr).toBe("");
      expect(JSON.parse(stdout).message).toMatch(/x must be float32$/);
    },
  );
});
