import { setImmediate } from "node:timers/promises";
import { availableMemory, emptyCache, getKernel, keep, memoryStats, scope, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { expectFailure, valuesOf } from "../support/expect.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { evaluate } from "../support/process.js";

const MIB = 2 ** 20;

describeEachDevice("memory", (device) => {
  const make = () => Tensor.zeros([256], { device });

  test("disposing frees at once, is harmless twice, and ends all use", async () => {
    emptyCache(device);
    const x = make();
    const before = memoryStats(device).liveBytes;
    x.dispose();
    const next = make();
    x.dispose();
    expect(memoryStats(device).liveBytes).toBe(before);
    expect(await valuesOf(next)).toHaveLength(256);
    const kernel = await getKernel("builtin:add-one");
    kernel.run(next);
    const uses = [
      () => x.toArray(),
      () => x.reshape([-1]),
      () => x.to("int8"),
      () => x.to("cpu"),
      () => x.fill(1),
      () => x.toDLPack(),
      () => next.copyFrom(x),
      () => kernel.run(x),
      () => kernel.ops.add_one(x, next),
    ];
    for (const use of uses) await expectFailure(use, "DISPOSED", /\[256\].* disposed/);
  });

  test("a scope disposes of all but what it returns or keeps", () => {
    let temporary, kept, nested;
    const result = scope(() => {
      temporary = make();
      kept = keep(make());
      nested = scope(make);
      expect(nested.disposed).toBe(false);
      return { disposed: false, list: [new Map([["x", temporary.slice(0, 1)]])] };
    });
    expect([temporary, nested, kept, result.list[0].get("x")].map((x) => x.disposed)).toEqual([
      true,
      true,
      false,
      false,
    ]);
    expect(() => scope(() => (temporary = make()).reshape([7]))).toThrow(/reshape/);
    expect(temporary.disposed).toBe(true);
  });

  test("async scopes follow their own awaits, and no one else's", async () => {
    const made = [];
    const task = (turns) =>
      scope(async () => {
        for (let i = 0; i < turns; i++) await setImmediate(made.push(make()));
        const mine = make();
        await setImmediate();
        return mine.fill(turns);
      });
    const tasks = Promise.all([task(1), task(4)]);
    const outside = make();
    const results = await tasks;
    expect(made.map((x) => x.disposed)).toEqual(Array(5).fill(true));
    expect([outside, ...results].some((x) => x.disposed)).toBe(false);
  });

  test("a synchronous loop that disposes of nothing stays within bounds", async () => {
    const { peak, rss, last } = await evaluate(`
      const kernel = await nk.getKernel("builtin:add-one");
      let x = nk.Tensor.zeros([1024, 1024], { device: "${device}" });
      for (let i = 0; i < ${device === "cpu" ? 2000 : 100_000}; i++) x = kernel.run(x);
      const last = (await x.toArray()).at(-1);
      return { peak: nk.memoryStats("${device}").peakBytes, rss: process.resourceUsage().maxRSS * 1024, last };`);
    expect(last).toBe(device === "cpu" ? 2000 : 100_000);
    expect(peak).toBeLessThan((device === "cpu" ? 600 : 4200) * MIB);
    expect(rss).toBeLessThan(1500 * MIB);
  });

  test("garbage collection frees what was never disposed of, and only that", async () => {
    const result = await evaluate(
      `const live = () => nk.memoryStats("${device}").liveBlocks;
      const view = nk.Tensor.from([1, 2, 3], { device: "${device}" }).slice(0, 1);
      (() => { for (let i = 0; i < 100; i++) nk.Tensor.empty([100], { device: "${device}" }); })();
      gc();
      return [live(), ...(await view.toArray())];`,
      { NODE_OPTIONS: "--expose-gc" },
    );
    expect(result).toEqual([1, 2, 3]);
  });

  test("work goes on after running out of memory", async () => {
    await expectFailure(
      () => Tensor.empty([2 ** 48], { device }),
      "OUT_OF_MEMORY",
      /Cannot allocate \d+ MiB on/,
    );
    expect(await valuesOf(await getKernel("builtin:add-one").run(Tensor.from([1], { device })))).toEqual([2]);
  });
});

describeGpu("the GPU's cache", () => {
  test("reuses freed blocks, and gives them back when asked", () => {
    emptyCache();
    for (let i = 0; i < 100; i++) Tensor.empty([MIB]).dispose();
    expect(memoryStats().cachedBytes).toBe(4 * MIB);
    expect(availableMemory()).toBeGreaterThan(4 * MIB);
    emptyCache();
    expect(memoryStats().cachedBytes).toBe(0);
  });
});
