import { createRequire } from "node:module";
import { emptyCache, getKernel, memoryStats, synchronize, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { expectFailure, range, valuesOf } from "../support/expect.js";
import { describeEachDevice } from "../support/gpu.js";
import { buildFixture } from "../support/native.js";
import { evaluate } from "../support/process.js";

const path = await buildFixture("test/fixtures/dlpack/addon.c", {
  name: "addon.node",
  flags: ["-std=c99", "-pthread"],
});
const addon = createRequire(import.meta.url)(path);

test("another addon's tensor is used in place, and given back with its last view", async () => {
  const before = addon.deleted();
  const capsule = addon.make(0);
  const x = Tensor.fromDLPack(capsule);
  const row = x.select(0, 1);
  x.dispose();
  expect(await valuesOf(await getKernel("builtin:add-one").run(row))).toEqual([5, 6, 7]);
  expect(addon.deleted()).toBe(before);
  row.dispose();
  expect(addon.deleted()).toBe(before + 1);
  await expectFailure(() => Tensor.fromDLPack(capsule), "INVALID_ARGUMENT", /consumed/);
});

test("what is no capsule, or is read-only, is refused and not leaked", async () => {
  for (const value of [{}, null, 1, Tensor.zeros([1])]) {
    await expectFailure(() => Tensor.fromDLPack(value), "INVALID_ARGUMENT", /capsule/);
    expect(addon.hold(value)).toBe(0);
  }
  const before = addon.deleted();
  await expectFailure(() => Tensor.fromDLPack(addon.make(1)), "INVALID_ARGUMENT", /read-only/);
  expect(addon.deleted()).toBe(before + 1);
});

test("an exported tensor outlives the worker that made it", async () => {
  const worker = `(async () => {
    const { Tensor } = await import("node-kernels");
    const { createRequire } = await import("node:module");
    createRequire(process.cwd() + "/")(${JSON.stringify(path)}).hold(Tensor.from([[1, 2], [3, 4]], { device: "cpu" }).transpose().toDLPack());
  })()`;
  const seen = await evaluate(`
    const addon = (await import("node:module")).createRequire(process.cwd() + "/")(${JSON.stringify(path)});
    const { Worker } = await import("node:worker_threads");
    await (await import("node:events")).once(new Worker(${JSON.stringify(worker)}, { eval: true }), "exit");
    const value = addon.peek();
    addon.dropOnAnotherThread();
    return value;`);
  expect(seen).toBe(2);
});

describeEachDevice("DLPack export", (device) => {
  test("keeps the memory until the other addon lets go, from any thread", () => {
    emptyCache(device);
    const before = memoryStats(device).liveBlocks;
    const x = Tensor.zeros([2, 2], { device });
    expect(addon.hold(x.toDLPack())).toBe(device === "cpu" ? 1 : 2);
    x.dispose();
    expect(memoryStats(device).liveBlocks).toBe(before + 1);
    addon.dropOnAnotherThread();
    expect(memoryStats(device).liveBlocks).toBe(before);
  });

  test("a strided view goes out and comes back without a copy", async () => {
    const x = Tensor.from(range(6), { shape: [2, 3], device });
    addon.hold(x.slice(1, 1).toDLPack());
    const back = Tensor.fromDLPack(addon.rewrap());
    expect([back.device, back.strides, await valuesOf(back)]).toEqual([device, [3, 1], [1, 2, 4, 5]]);
    const before = addon.deleted();
    back.fill(9).dispose();
    await synchronize();
    expect(addon.deleted()).toBe(before + 1);
    expect(await valuesOf(x)).toEqual([0, 9, 9, 3, 9, 9]);
  });
});
