import { getKernel, getLoadedKernels, hasKernel, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { DTYPES } from "../../lib/runtime/tensor/dtype.js";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { runNode } from "../support/process.js";

const kernel = await getKernel("builtin:add-one");
const plusOne = (array) => array.map((value) => value + 1);

describeEachDevice("builtin:add-one", (device) => {
  test("gives exactly x + 1 on a random 1024×1024 tensor", async () => {
    const x = Tensor.randn([1024, 1024], { device });
    const y = await getKernel("builtin:add-one").run(x);
    expect([y.shape, y.device]).toEqual([[1024, 1024], device]);
    expectSameBytes(await y.toArray(), plusOne(await x.toArray()));
  });

  test("writes its output and nothing else, at any length and alignment", async () => {
    for (const length of [0, 1, 3, 4, 5, 1023, 1025, 4099]) {
      for (const [from, to] of [
        [0, 0],
        [1, 0],
        [0, 3],
        [2, 2],
      ]) {
        const out = Tensor.empty([length + 8], { device }).fill(NaN);
        kernel.ops.add_one(
          out.slice(0, to, to + length),
          Tensor.from(range(length + from), { device }).slice(0, from),
        );
        const expected = new Float32Array(length + 8).fill(NaN);
        expected.set(plusOne(range(length + from).subarray(from)), to);
        expect(await out.toArray()).toEqual(expected);
      }
    }
  });

  test.each([...DTYPES.keys()].filter((name) => name !== "bool"))("takes %s", async (dtype) => {
    const values = [...range(1000).map((i) => (i - 400) / 2), Infinity, NaN];
    for (const start of [0, 1]) {
      const x = Tensor.from(values, { device }).to(dtype).slice(0, start);
      const sums = dtype.endsWith("int64")
        ? (await x.toArray()).map((value) => value + 1n)
        : Float64Array.from(await x.toArray(), (value) => value + 1);
      expect(await kernel.run(x).toArray()).toEqual(await Tensor.from(sums, { device }).to(dtype).toArray());
    }
  });

  test("is exact on 64 bits, and wraps around", async () => {
    const run = (values, dtype) => valuesOf(kernel.run(Tensor.from(values, { dtype, device })));
    expect(await run([2n ** 62n, -(2n ** 62n) - 2n, 2n ** 63n - 1n], "int64")).toEqual([
      2n ** 62n + 1n,
      -(2n ** 62n) - 1n,
      -(2n ** 63n),
    ]);
    expect(await run([2n ** 64n - 2n, 2n ** 64n - 1n], "uint64")).toEqual([2n ** 64n - 1n, 0n]);
    expect(await run([2 ** 52, 2 ** -52], "float64")).toEqual([2 ** 52 + 1, 1 + 2 ** -52]);
  });

  test("reads a non-contiguous input right, and refuses such an output", async () => {
    const left = Tensor.from(range(8), { shape: [2, 4], device }).slice(1, 0, 2);
    expect(await valuesOf(kernel.run(left))).toEqual([1, 2, 5, 6]);
    await expectFailure(
      () => kernel.ops.add_one(left, left.clone()),
      "LAYOUT_MISMATCH",
      /"out".* contiguous/,
    );
  });

  test("works in place, and on an output that overlaps the input", async () => {
    const x = Tensor.from(range(10_001), { device });
    kernel.ops.add_one(x, x);
    kernel.run(x.slice(0, 0, -1), { out: x.slice(0, 1) });
    expectSameBytes(await x.toArray(), plusOne(range(10_001)));
  });

  test("checks its arguments before it runs", async () => {
    const x = Tensor.zeros([4], { device });
    await expectFailure(
      () => kernel.run(x.to("bool")),
      "DTYPE_MISMATCH",
      /"x" of add_one must be float32 or .*, but is bool/,
    );
    await expectFailure(
      () => kernel.ops.add_one(x.slice(0, 1), x),
      "SHAPE_MISMATCH",
      /"out".* \[4\], but has \[3\]/,
    );
    await expectFailure(
      () => kernel.run(range(4)),
      "INVALID_ARGUMENT",
      /must be a Tensor, but got Float32Array/,
    );
    await expectFailure(() => kernel.run(), "INVALID_ARGUMENT", /missing "x"/);
    await expectFailure(() => kernel.run(x, x), "INVALID_ARGUMENT", /takes \(x\)/);
  });
});

describeGpu("builtin:add-one with a GPU", () => {
  test("refuses tensors on two devices", () =>
    expectFailure(
      () => kernel.ops.add_one(Tensor.zeros([4], { device: "cpu" }), Tensor.zeros([4])),
      "DEVICE_MISMATCH",
      /"out".* on cpu/,
    ));

  test("reaches past 2^31 elements", async () => {
    using x = Tensor.zeros([2 ** 31 + 5]);
    kernel.ops.add_one(x, x);
    expect(await valuesOf(x.slice(0, -7))).toEqual(Array(7).fill(1));
  });

  test("keeps the order of a long chain of overlapped launches", async () => {
    let x = Tensor.zeros([300_000]);
    for (let i = 0; i < 2000; i++) {
      using previous = x;
      x = kernel.run(previous);
    }
    expectSameBytes(await x.toArray(), new Float32Array(300_000).fill(2000));
  });
});

test("built-ins are listed, remembered, and named when one is misspelt", async () => {
  expect(await getKernel("builtin:add-one")).toBe(kernel);
  expect(getLoadedKernels()).toContain(kernel);
  expect(await hasKernel("builtin:add-one")).toBe(true);
  await expectFailure(getKernel("builtin:addone").run(), "INVALID_ARGUMENT", /builtin:add-one/);
  await expectFailure(
    getKernel("builtin:add-one", { verison: 1 }),
    "INVALID_ARGUMENT",
    /no option "verison"/,
  );
});

test("the example prints the device that it used", async () => {
  const { code, stdout } = await runNode(["--import", "tsx", "examples/add-one.ts"]);
  expect([code, stdout]).toEqual([0, expect.stringMatching(/ran on (cpu|cuda:0) .*: exactly x \+ 1/)]);
});
