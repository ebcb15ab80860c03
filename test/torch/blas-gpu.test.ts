import { readFileSync } from "node:fs";
import { machine } from "node:os";
import { getLocalKernel, Stream, Tensor } from "node-kernels";
import { expect, it } from "vitest";
import { describeGpu } from "../support/gpu.js";
import { scratchFolder, variantFiles } from "../support/hub/index.js";
import { buildFixture } from "../support/native.js";
import { mappedTorchLibraries } from "./wheels.js";

// pinned-libtorch.test.ts checks the same handle against a stand-in for cuBLAS.
describeGpu("a stable kernel's handle of the real cuBLAS", () => {
  it("computes on the current stream, with no libtorch", { timeout: 600_000 }, async () => {
    const binary = readFileSync(await buildFixture("test/torch/fixtures/blas-handle.cc"));
    const files = variantFiles(`torch-stable-abi210-cu130-${machine()}-linux`, { binary });
    const { ops } = await getLocalKernel(await scratchFolder(files), { libtorch: "none" });
    const x = Tensor.from([1, -2, 3]);
    const tripleHere = () => {
      ops.triple(x);
      expect(ops.handle_stream()).toBe(ops.current_stream());
      return ops.handle();
    };
    expect(tripleHere()).toBe(new Stream().run(tripleHere));
    expect([...(await x.toArray())]).toEqual([9, -18, 27]);
    expect(mappedTorchLibraries()).toEqual([]);
  });
});
