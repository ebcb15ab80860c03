import { devices } from "node-kernels";
import { describe, test } from "vitest";

export const hasGpu = devices().length > 0;

const required = !!process.env.NODE_KERNELS_REQUIRE_GPU && process.env.NODE_KERNELS_REQUIRE_GPU !== "0";

/** A suite that needs a GPU. Without one it is skipped, or fails under `NODE_KERNELS_REQUIRE_GPU=1`. */
export function describeGpu(name: string, suite: () => void) {
  if (hasGpu) describe(name, suite);
  else if (!required) describe.skip(`${name} (skipped: no NVIDIA GPU)`, suite);
  else {
    test(name, () => {
      throw new Error("NODE_KERNELS_REQUIRE_GPU is set, but there is no NVIDIA GPU.");
    });
  }
}

/** A suite that runs once on the CPU and once on the GPU. */
export function describeEachDevice(name: string, suite: (device: "cpu" | "cuda:0") => void) {
  describe(`${name} on the CPU`, () => suite("cpu"));
  describeGpu(`${name} on the GPU`, () => suite("cuda:0"));
}
