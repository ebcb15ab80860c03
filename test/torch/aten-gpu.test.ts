import { expect, it } from "vitest";
import { describeGpu } from "../support/gpu.js";
import { compareSteps, signatures } from "./aten-steps.js";
import { buildTorchFixture, cpu, error, loadFixture, stableVariant } from "./helpers.js";

const load = async () =>
  (
    await loadFixture(stableVariant(11, "cu130"), await buildTorchFixture("aten.cc", 11), {
      backend: "cuda",
      signatures,
    })
  ).ops.step;

// aten.test.ts compares the CPU's results with libtorch's.
describeGpu("ATen's operations on the GPU", () => {
  it("give what they give on the CPU", async () => {
    const step = await load();
    // These steps make their own tensors on the CPU.
    const skipped = /^(full|empty|strided|old_zeros|blob)$/;
    await compareSteps({ step, device: "cuda:0" }, { step, device: "cpu" }, skipped);
  });

  it("say that a float64 matrix product needs cuBLAS", async () => {
    const step = await load();
    expect(() =>
      step(
        cpu([[1]])
          .to("float64")
          .to("cuda"),
        "mm_out",
        [],
      ),
    ).toThrow(error("KERNEL_FAILED", /aten::mm .*cuBLAS/));
  });
});
