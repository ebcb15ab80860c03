// What a replay could not repeat must fail the capture.
import { captureGraph, getKernel, getLocalKernel, memoryStats, synchronize, Tensor } from "node-kernels";
import { describe, expect, test } from "vitest";
import { expectFailure, valuesOf } from "../support/expect.js";
import { describeGpu } from "../support/gpu.js";
import { localKernel, SLOW_OPS } from "../support/local-kernel.js";
import { evaluate, stubDriver } from "../support/process.js";

describe("against the stub driver", () => {
  test("work that is not on the captured GPU is refused, and so is unseeded randn", async () => {
    const errors = await evaluate(
      `const addOne = await nk.getKernel("builtin:add-one", { backend: "cpu" });
      const [host, other] = ["cpu", "cuda:1"].map((device) => nk.Tensor.zeros([1], { device }));
      const errors = [];
      for (const body of [
        () => addOne.run(host),
        () => host.fill(1),
        () => host.clone(),
        () => host.copyFrom(Float32Array.of(1)),
        () => other.fill(0),
        () => other.copyFrom(Float32Array.of(1)),
        () => nk.captureGraph(() => 0, { device: "cuda:1" }),
        () => nk.Tensor.randn([1]),
      ]) errors.push(await failure(() => nk.captureGraph(body)));
      return [errors, ...(await addOne.run(host).toArray())];`,
      await stubDriver({ STUB_CUDA_GPUS: "9.0,9.0" }),
    );
    const refusal = (text) =>
      expect.objectContaining({ code: "CAPTURE_FAILED", message: expect.stringContaining(text) });
    const causes = [...Array(4).fill("on cpu"), ...Array(3).fill("on cuda:1"), "no seed"];
    expect(errors).toEqual([causes.map(refusal), 1]);
  });

  test("cached memory gives way to an allocation in a capture", async () => {
    const shape = await evaluate(
      `const mib = (count) => nk.Tensor.empty([count, 2 ** 20], { dtype: "uint8" });
      mib(900).dispose();
      return nk.captureGraph(() => mib(500)).result.shape;`,
      await stubDriver(),
    );
    expect(shape).toEqual([500, 2 ** 20]);
  });
});

describeGpu("capturing", () => {
  test("a kernel that launches on a default stream is refused, and work goes on", async () => {
    const { ops } = await getLocalKernel(await localKernel(SLOW_OPS));
    const addOne = await getKernel("builtin:add-one");
    const [x, out] = [Tensor.from([1]), Tensor.zeros([1])];
    for (const stray of [() => ops.legacy_copy(out, x, 0), () => ops.per_thread_copy(out, x)]) {
      for (const body of [stray, () => [addOne.run(x), stray(), addOne.run(x)]]) {
        await expectFailure(() => captureGraph(body), "CAPTURE_FAILED", /default stream/);
      }
    }
    await synchronize();
    expect(await valuesOf(out)).toEqual([0]);
    expect(await valuesOf(captureGraph(() => addOne.run(x)).replay())).toEqual([2]);
    ops.legacy_copy(out, x, 0);
    expect(await valuesOf(out)).toEqual([1]);
  });

  test("a call with a tensor on the CPU is refused", async () => {
    const parameters = [
      { name: "out", type: "tensor", role: "output" },
      { name: "x", type: "tensor" },
      { name: "milliseconds", type: "tensor", onCpu: true },
    ];
    const { ops } = await getLocalKernel(await localKernel(SLOW_OPS, { ops: { slow_copy: { parameters } } }));
    const values = ["cuda", "cuda", "cpu"].map((device) => Tensor.zeros([1], { device }));
    await expectFailure(() => captureGraph(() => ops.slow_copy(...values)), "CAPTURE_FAILED", /on the CPU/);
  });

  test("seeded randn is replayed, also as the first kernel that a process loads", async () => {
    const [replayed, direct] = await evaluate(`
      const make = () => nk.Tensor.randn([4], { seed: 5 });
      return [[...(await nk.captureGraph(make).replay().toArray())], [...(await make().toArray())]];`);
    expect(replayed).toEqual(direct);
  });

  test("cached memory gives way to an allocation in mid-capture", async () => {
    const addOne = await getKernel("builtin:add-one");
    const x = Tensor.from([1]);
    Tensor.empty([2 ** 26]).dispose();
    // Filling the GPU would starve the other test files, so ask for more than it could ever give.
    using graph = captureGraph(() => {
      const y = addOne.run(x);
      expect(() => Tensor.empty([2 ** 40])).toThrow(/Cannot allocate/);
      return addOne.run(y);
    });
    expect(memoryStats().cachedBytes).toBeLessThan(2 ** 26);
    expect(await valuesOf(graph.replay())).toEqual([3]);
  });
});
