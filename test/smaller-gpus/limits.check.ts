import { devices, getKernel } from "node-kernels";
import { expect, inject, test } from "vitest";
import { describeGpu } from "../support/gpu.js";

describeGpu("a profile", () => {
  test("is in force, which needs a GPU at least as large", async () => {
    expect(devices()[0]).toMatchObject(inject("limits"));
    expect((await getKernel("builtin:attention")).variant).toBe(process.env.NODE_KERNELS_FLAVOUR);
  });
});
