import fc from "fast-check";
import { emptyCache, getLocalKernel, memoryStats, Tensor } from "node-kernels";
import { describe, expect, test } from "vitest";
import { matchShape, substitute } from "../../lib/kernel/shape-pattern.js";
import { expectFailure, range, valuesOf } from "../support/expect.js";
import { localKernel } from "../support/local-kernel.js";

const tensor = (name, more = {}) => ({ name, type: "tensor", ...more });
const SIGNATURES = {
  main: "gate",
  ops: {
    gate: {
      parameters: [
        tensor("out", { role: "output", dtypeOf: "x", shape: ["...rows", "d"] }),
        tensor("x", { dtype: ["float32"], shape: ["...rows", "2*d"] }),
        { name: "scale", type: "float", default: 1 },
        tensor("scratch", { role: "scratch", like: "out" }),
      ],
    },
    repeat: {
      parameters: [
        tensor("x", { shape: ["n"] }),
        { name: "times", type: "int" },
        tensor("out", { role: "output", dtype: "float32", shape: ["times*n"] }),
      ],
    },
    fail: { parameters: [tensor("out", { role: "output", dtype: "float32", shape: [4] })] },
    dtype_bits: { parameters: [{ name: "dtype", type: "dtype" }] },
  },
};

const load = async (stored, signatures?) =>
  getLocalKernel(await localKernel("test/fixtures/ops/ops.cc", stored), { backend: "cpu", signatures });
const matrix = (...shape) => Tensor.from(range(shape.reduce((a, b) => a * b)), { shape, device: "cpu" });

describe("with signatures", () => {
  test("run derives outputs from inputs and sizes, and takes defaults and names", async () => {
    const kernel = await load(SIGNATURES);
    const y = kernel.run(matrix(2, 1, 4));
    expect([y.shape, await valuesOf(y)]).toEqual([
      [2, 1, 2],
      [0, 3, 24, 35],
    ]);
    expect(await valuesOf(kernel.run(matrix(4), 2))).toEqual([0, 6]);
    expect(await valuesOf(kernel.run({ scale: 3, x: matrix(4) }))).toEqual([0, 9]);
    for (const times of [2, 3, 2]) expect(kernel.ops.repeat.run(matrix(2), times).shape).toEqual([2 * times]);
    expect(kernel.ops.dtype_bits("bfloat16")).toBe(16);
  });

  test("every argument is checked, also after a call that passed", async () => {
    const { run, ops } = await load(SIGNATURES);
    const x = matrix(2, 4);
    run(x);
    await expectFailure(() => run(matrix(2, 3)), "SHAPE_MISMATCH", /\[\.\.\.rows, 2\*d\], but has \[2, 3\]/);
    await expectFailure(
      () => ops.gate(matrix(2, 1), x, 1, matrix(2, 2)),
      "SHAPE_MISMATCH",
      /"out".*here \[2, 2\]/,
    );
    await expectFailure(() => run(x, { out: matrix(2, 2).to("float16") }), "DTYPE_MISMATCH", /"out"/);
    await expectFailure(() => run(x, "2"), "INVALID_ARGUMENT", /"scale" of gate must be a number/);
    await expectFailure(
      () => run(x, { scael: 2 }),
      "INVALID_ARGUMENT",
      /no argument "scael".*\(x, scale\?\)/,
    );
    await expectFailure(() => run(x, 2, { scale: 2 }), "INVALID_ARGUMENT", /twice/);
    await expectFailure(() => run(null), "INVALID_ARGUMENT", /must be a Tensor/);
    await expectFailure(() => ops.repeat.run(matrix(2), 1.5), "INVALID_ARGUMENT", /integer/);
    await expectFailure(() => ops.repeat.run(matrix(2), -1), "INVALID_ARGUMENT", /non-negative/);
  });

  test("scratch, copies and the outputs of a failed call are freed", async () => {
    const kernel = await load(SIGNATURES);
    const x = matrix(4, 2).transpose();
    emptyCache("cpu");
    const before = memoryStats("cpu").liveBlocks;
    kernel.run(x).dispose();
    await expectFailure(() => kernel.ops.fail.run(), "KERNEL_FAILED", "ValueError: no good");
    expect([memoryStats("cpu").liveBlocks, x.disposed]).toEqual([before, false]);
  });

  test.each([
    [{ layout: "strided" }, (x) => x.transpose(), [0, 1, 8]],
    [{ layout: "rows" }, (x) => x.slice(1, 1, 3), [4, 8, 1]],
    [{ layout: "rows" }, (x) => x.transpose(), [0, 4, 1]],
    [{ layout: "rows", align: 16 }, (x) => x.slice(1, 4), [16, 8, 1]],
    [{ layout: "rows", align: 16 }, (x) => x.slice(1, 1, 5), [0, 4, 1]],
    [{}, (x) => x.slice(1, 4), [0, 4, 1]],
  ])("an input declared %j is copied only if it must be: %s", async (rule, view, seen) => {
    const kernel = await load(undefined, { ops: { inspect: { parameters: [tensor("x", rule)] } } });
    expect(kernel.ops.inspect(view(matrix(4, 8)))).toEqual(seen);
  });

  test.each([
    [{ format: 2, ops: {} }, /newer node-kernels/],
    [{ ops: [] }, /ops must be an object/],
    [{ ops: { gate: { parameters: [tensor("x", { shap: [] })] } } }, /"shap"/],
    [{ ops: { gate: { parameters: [tensor("x", { shape: ["n+1"] })] } } }, /parameters\[0\]\.shape/],
    [{ ops: { gate: { parameters: [tensor("x"), tensor("x")] } } }, /repeats/],
    [{ ops: { gate: { parameters: [tensor("x", { like: "y" })] } } }, /names "y"/],
    [{ ops: { gate: { parameters: [{ name: "x" }] } } }, /no type/],
  ])("%j in metadata is refused", (signatures, message) =>
    expectFailure(load(signatures), "INVALID_FILE", message),
  );

  test("a pattern matches the shape made from it", () => {
    const size = fc.integer({ min: 1, max: 9 });
    const terms = fc.array(fc.constantFrom("a", "b", "2*a", "3*b", 5), { maxLength: 4 });
    const property = fc.property(
      terms,
      fc.nat(4),
      size,
      size,
      fc.array(size, { maxLength: 3 }),
      (list, at, a, b, rest) => {
        const pattern = list.toSpliced(at, 0, "...rest");
        const shape = substitute(pattern, new Map(Object.entries({ a, b, "...rest": rest })));
        const found = new Map();
        expect(matchShape(pattern, shape, found)).toBe(true);
        expect(substitute(pattern, found)).toEqual(shape);
        expect(matchShape(pattern, [...shape, 1], found)).toBe(false);
      },
    );
    fc.assert(property, { seed: 5 });
  });
});

describe("with no signature", () => {
  test("run refuses to guess, and the op refuses what it might misread", async () => {
    const { run, ops } = await load(undefined);
    await expectFailure(() => run(matrix(4)), "NO_SIGNATURE", /no main op.*gate/);
    await expectFailure(() => ops.gate.run(matrix(4)), "NO_SIGNATURE", /kernel\.ops\.gate\(\.\.\.\)/);
    await expectFailure(
      () => ops.inspect(matrix(2, 2).transpose()),
      "LAYOUT_MISMATCH",
      /Argument 1 of inspect/,
    );
    await expectFailure(() => ops.inspect(), "KERNEL_FAILED", /number of arguments/);
    await expectFailure(() => ops.echo({}), "INVALID_ARGUMENT");
    await expectFailure(() => ops.echo(2n ** 64n), "INVALID_ARGUMENT");
    await expectFailure(() => ops.echo("x".repeat(300_000)), "INVALID_ARGUMENT", /256 KiB/);
  });

  test("values come back as they went in", async () => {
    const { ops } = await load(undefined);
    for (const value of [
      -5,
      1.5,
      true,
      "",
      "é",
      "a longer text, 長い",
      2n ** 62n + 1n,
      [1, ["a", null], []],
    ]) {
      expect(ops.echo(value)).toEqual(value);
    }
  });

  test("kernels may allocate, take and return tensor objects", async () => {
    const { ops } = await load(undefined);
    emptyCache("cpu");
    const before = memoryStats("cpu").liveBlocks;
    {
      using made = ops.iota(3);
      using same = ops.same_tensor(made);
      using listed = ops.echo([same])[0];
      expect(await valuesOf(listed)).toEqual([0, 1, 2]);
    }
    expect(memoryStats("cpu").liveBlocks).toBe(before);
    await expectFailure(() => ops.iota(2 ** 48), "OUT_OF_MEMORY");
  });
});
