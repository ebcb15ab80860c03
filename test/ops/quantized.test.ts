import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { keep, loadSafetensors, scope, Tensor } from "node-kernels";
import * as ops from "node-kernels/ops";
import { dequantize, embedding, linear, QUANTIZED_FORMATS, QuantizedMatrix } from "node-kernels/ops";
import { assertClose } from "node-kernels/testing";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { CONSTANT_WEIGHTS, ForcedTiling } from "../../lib/ops/matmul/request.js";
import { multiplyInSlabs } from "../../lib/ops/matmul/slabs.js";
import { expectFailure, expectSameBytes } from "../support/expect.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { evaluate } from "../support/process.js";
import { runTransformers } from "../support/python.js";

const [ROWS, COLUMNS] = [150, 1280];
/** A format and a group size. 96 does not divide the columns. */
const LAYOUTS = [
  ...QUANTIZED_FORMATS.map((format) => `${format}/`),
  "FP8/128",
  "INT4/32",
  "INT4/96",
  "INT8/128",
];
const CASES = LAYOUTS.flatMap((layout) => [`${layout}/wild`, `${layout}/tame`]);

const folder = mkdtempSync(join(tmpdir(), "quantized-"));
const file = join(folder, "reference.safetensors");
let reference;

beforeAll(async () => {
  await runTransformers(join(import.meta.dirname, "quantized/reference.py"), [file, ...CASES]);
  reference = await loadSafetensors(file, { device: "cpu" });
}, 600_000);
afterAll(() => rmSync(folder, { recursive: true }));

/** A quantised matrix, and on the CPU the float32 one that it stands for. */
function matrices(name: string, device: "cpu" | "cuda:0" = "cpu", columnOrder?: number[]) {
  const [format, groupSize] = name.split("/") as [ops.QuantizedFormat, string];
  const options = { format, shape: [ROWS, COLUMNS], groupSize: +groupSize || undefined, columnOrder };
  const stored = reference[`${name}/values`];
  const order = columnOrder && Tensor.from(Int32Array.from(columnOrder), { device: "cpu" });
  return {
    packed: new QuantizedMatrix(reference[`${name}/bytes`], options).to(device),
    plain: order ? ops.scatter(stored, 1, order.expand([ROWS, COLUMNS]), stored) : stored,
  };
}

/** Equal bits, but for the payloads of NaN. */
async function expectSameValues(actual: Tensor, expected: Tensor) {
  expect([actual.dtype, actual.shape]).toEqual([expected.dtype, expected.shape]);
  const bits = async (tensor: Tensor) =>
    ((await tensor.toArray()) as Float32Array).map((x) => (x === x ? x : NaN));
  expectSameBytes(await bits(actual), await bits(expected));
}

/** `x weightᵀ` in float64, by other ops than the matrix products. */
const product = (x: Tensor, weight: Tensor) =>
  ops.sum(ops.mul(x.to("cpu").to("float64").unsqueeze(-2), weight.to("float64")), -1);
const stepping = (step: number) => Array.from({ length: COLUMNS }, (_, i) => (i * step + 5) % COLUMNS);
const randn = (shape: number[], seed: number, options = {}) =>
  Tensor.randn(shape, { seed, device: "cpu", ...options });

/** Within a few roundings to the dtype of `actual`, as a share of the largest value. */
async function expectNear(actual: Tensor, expected: Tensor) {
  const values = (await expected.toArray()) as Float32Array;
  const largest = values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  const atol = largest * (actual.dtype === "float16" ? 2 ** -9 : 2 ** -6);
  await assertClose(actual.to({ dtype: expected.dtype, device: expected.device }), expected, {
    atol,
    rtol: 0,
  });
}

describeEachDevice("quantised weights", (device) => {
  test.each(CASES)("%s unpacks bit for bit as the reference does", (name) =>
    scope(async () => {
      const { packed, plain } = matrices(name, device);
      await expectSameValues(dequantize(packed), plain);
    }),
  );

  test("rows are unpacked by id, by range, in a column order, to 16 bits and into a view", () =>
    scope(async () => {
      const { packed, plain } = matrices("Q5_K//tame", device, stepping(7));
      for (const dtype of ["int32", "int64"] as const) {
        const ids = Tensor.from(
          [
            [149, 0, 3],
            [3, 77, 1],
          ],
          { dtype, device: "cpu" },
        );
        await expectSameValues(embedding(ids.to(device), packed), embedding(ids, plain));
      }
      for (const dtype of ["float16", "bfloat16"] as const)
        await expectSameValues(
          dequantize(packed.slice(0, 7, -2), { dtype }),
          plain.slice(0, 7, -2).to(dtype),
        );
      const out = Tensor.empty([COLUMNS, ROWS], { device }).transpose();
      await expectSameValues(dequantize(packed, { out }), plain);
      expect(dequantize(packed.slice(0, 0, 0)).shape).toEqual([0, COLUMNS]);
      for (const id of [-1, ROWS]) {
        const ids = Tensor.from(Int32Array.of(id), { device });
        await expectFailure(
          () => embedding(ids, packed).toArray(),
          "INVALID_ARGUMENT",
          `Index ${id} is out of range`,
        );
      }
    }));

  test.each(LAYOUTS)("linear multiplies by the values of %s", (layout) =>
    scope(async () => {
      const { packed, plain } = matrices(`${layout}/tame`, device);
      for (const rows of [1, 7]) {
        const x = randn([rows, COLUMNS], rows);
        await assertClose(linear(x.to(device), packed).to("float64"), product(x, plain), {
          atol: 2e-4,
          rtol: 1e-5,
        });
      }
    }),
  );

  test("linear takes any mix of formats, column orders and terms", async () => {
    const weight = fc.record({
      layout: fc.constantFrom(...LAYOUTS),
      step: fc.constantFrom(0, 3, 11),
      isPlain: fc.boolean(),
    });
    const cases = fc.record({
      weight,
      gate: fc.option(weight, { nil: undefined }),
      leading: fc.constantFrom([], [1], [2], [3, 5], [0], [101]),
      outputs: fc.integer({ min: 1, max: ROWS }),
      dtype: fc.constantFrom("float32", "float16", "bfloat16"),
      inSlabs: fc.boolean(),
      inPlace: fc.boolean(),
    });
    const property = fc.asyncProperty(cases, ({ leading, outputs, dtype, inSlabs, inPlace, ...chosen }) =>
      scope(async () => {
        const [weight, gate] = [chosen.weight, chosen.gate].map((choice) => {
          if (!choice) return undefined;
          const { packed, plain } = matrices(
            `${choice.layout}/tame`,
            device,
            choice.step ? stepping(choice.step) : undefined,
          );
          const rounded = plain.slice(0, 0, outputs).to({ dtype, device });
          // Only the CPU's own kernels multiply 16-bit inputs by weights that have not been rounded.
          const isExact = !choice.isPlain && device === "cpu" && !inSlabs;
          return {
            given: choice.isPlain ? rounded : packed.slice(0, 0, outputs),
            values: (isExact ? plain.slice(0, 0, outputs) : rounded).to({ dtype: "float32", device }),
          };
        });
        const draw = (shape: number[], seed: number) => randn(shape, seed, { dtype, device });
        const x = ops.mul(draw([...leading, 2 * COLUMNS], 1), 0.125).slice(-1, 0, undefined, 2);
        const [bias, residual] = [draw([outputs], 2), draw([...leading, outputs], 3)];
        const expected = linear(x.to("float32"), weight!.values, {
          gate: gate?.values,
          bias: bias.to("float32"),
          residual: residual.to("float32"),
          activation: "silu",
        });
        const out = inPlace ? residual : residual.clone();
        const options = { gate: gate?.given, bias, residual, activation: "silu" as const };
        if (inSlabs) multiplyInSlabs(linear, out, x, weight!.given, options, 1);
        else linear(x, weight!.given, { ...options, out });
        // A GPU's fused kernel rounds the scales too.
        if (device !== "cpu" && dtype !== "float32") return expectNear(out, expected);
        await assertClose(out, expected.to(dtype), {
          atol: 2e-4,
          rtol: dtype === "float32" ? 1e-4 : 2 ** -7,
        });
      }),
    );
    await fc.assert(property, { seed: 16, numRuns: 80 });
  });

  test("a slab's result does not overwrite inputs that later slabs read", () =>
    scope(async () => {
      const { packed } = matrices("Q8_0//tame", device);
      const x = randn([3, COLUMNS], 1, { device });
      const expected = linear(x, packed);
      multiplyInSlabs(linear, x.slice(1, 0, ROWS), x, packed, {}, 1);
      await assertClose(x.slice(1, 0, ROWS), expected, { atol: 2e-4 });
    }));
});

describeGpu("quantised weights in a GPU's tiles", () => {
  /** The first `columns` of a format whose rows are runs of blocks. */
  function narrowed(format: ops.QuantizedFormat, columns: number) {
    const bytes = reference[`${format}//tame/bytes`].slice(1, 0, QuantizedMatrix.rowBytes(format, columns));
    return new QuantizedMatrix(bytes.to("cuda:0"), { format, shape: [ROWS, columns] });
  }

  test.each(LAYOUTS)("%s comes back to the CPU as it left", (layout) =>
    scope(async () => {
      const back = matrices(`${layout}/wild`, "cuda:0").packed.slice(0, 11).to("cpu");
      expectSameBytes(
        await back.bytes.toArray(),
        await reference[`${layout}/wild/bytes`].slice(0, 11).toArray(),
      );
    }),
  );

  test.each(LAYOUTS)("the fused product reads %s", (layout) =>
    scope(async () => {
      const { packed, plain } = matrices(`${layout}/tame`, "cuda:0");
      for (const dtype of ["float16", "bfloat16"] as const) {
        for (const rows of [1, 130]) {
          const x = randn([rows, COLUMNS], rows, { dtype });
          await expectNear(linear(x.to("cuda:0"), packed), linear(x.to("float32"), plain));
        }
      }
    }),
  );

  test.each([3, 70])(
    "the fused product of %i rows takes a column order, every term and a float32 result",
    (rows) =>
      scope(async () => {
        const [weight, gate] = [
          matrices("Q6_K//tame", "cuda:0", stepping(7)),
          matrices("Q4_K//tame", "cuda:0"),
        ];
        const draw = (shape: number[], seed: number) =>
          randn(shape, seed, { dtype: "float16", device: "cuda:0" });
        const [x, bias, gateBias] = [
          ops.mul(draw([rows, COLUMNS], 1), 0.125),
          draw([ROWS], 2),
          draw([ROWS], 3),
        ];
        const onCpu = (tensor: Tensor) => tensor.to({ dtype: "float32", device: "cpu" });
        for (const isGated of [false, true]) {
          const { packed, plain } = isGated ? gate : weight;
          const terms = (matrix, convert) => ({
            bias: convert(bias),
            activation: "silu" as const,
            ...(isGated && { gate: matrix, gateBias: convert(gateBias) }),
          });
          const out = randn([rows, ROWS + 2], 4, { device: "cuda:0" }).slice(1, 0, ROWS);
          const expected = linear(onCpu(x), plain, { ...terms(plain, onCpu), residual: onCpu(out) });
          linear(x, packed, {
            ...terms(packed, (tensor) => tensor),
            residual: out,
            out,
            path: CONSTANT_WEIGHTS,
          });
          await expectNear(out.to("float16"), expected);
        }
      }),
  );

  test("every tiling gives the product, whatever part of a tile the columns fill", async () => {
    const cases = fc.record({
      format: fc.constantFrom("Q4_0", "Q5_1", "Q8_0", "IQ4_NL"),
      columns: fc.integer({ min: 1, max: COLUMNS / 32 }).map((blocks) => 32 * blocks),
      rows: fc.integer({ min: 1, max: 200 }),
      isGated: fc.boolean(),
      tiling: fc.record({
        family: fc.constant("auto"),
        rows: fc.constantFrom(16, 32, 64, 128),
        columns: fc.constantFrom(64, 128, 256),
        splits: fc.integer({ min: 1, max: 5 }),
        exclusive: fc.boolean(),
      }),
    });
    const property = fc.asyncProperty(cases, ({ format, columns, rows, isGated, tiling }) =>
      scope(async () => {
        const all = narrowed(format, columns);
        const plain = reference[`${format}//tame/values`].slice(1, 0, columns);
        await expectSameValues(dequantize(all), plain);
        const x = randn([rows, columns], rows, { dtype: "float16" });
        const run = (x: Tensor, matrix, path?) =>
          linear(x, matrix.slice(0, 0, 139), { gate: isGated ? matrix.slice(0, 8, 147) : undefined, path });
        const small = ops.mul(x, 0.125);
        await expectNear(
          run(small.to("cuda:0"), all, new ForcedTiling(tiling)),
          run(small.to("float32"), plain),
        );
      }),
    );
    await fc.assert(property, { seed: 16, numRuns: 120 });
  });
});

describe("linear on the CPU", () => {
  test.each(["float16", "bfloat16"] as const)("takes %s weights beside float32, in any layout", (dtype) =>
    scope(async () => {
      for (const depth of [5, 64, 1061]) {
        const weight = randn([37, depth], 1, { dtype });
        for (const rows of [1, 9]) {
          const x = randn([rows, depth], 2);
          for (const view of [weight, weight.transpose().clone().transpose()]) {
            const result = linear(x, view);
            expect(result.dtype).toBe("float32");
            await assertClose(result.to("float64"), product(x, weight), { atol: 1e-4, rtol: 1e-5 });
          }
        }
      }
    }),
  );

  test.each(["float32", "float16", "bfloat16"] as const)(
    "gives a row of %s the same bits in any batch",
    (dtype) =>
      scope(async () => {
        for (const depth of [7, 64, 130, 2112, 12_480, 12_512, 24_960, 24_992]) {
          const [x, weight, gate] = [103, 37, 37].map((rows, seed) => randn([rows, depth], seed, { dtype }));
          const options = { gate, activation: "gelu" } as const;
          const all = linear(x, weight, options);
          for (const rows of [1, 2, 3, 5, 7, 8, 9])
            await expectSameValues(linear(x.slice(0, -rows), weight, options), all.slice(0, -rows));
        }
      }),
  );

  test.each([16, 8, 4])(
    "with up to %i lanes, unpacks exactly and gives a row the same bits in any batch",
    async (lanes) => {
      const script = `
      const { dequantize, linear, QuantizedMatrix } = await import("node-kernels/ops");
      const reference = await nk.loadSafetensors(${JSON.stringify(file)}, { device: "cpu" });
      const x = nk.Tensor.randn([103, ${COLUMNS}], { seed: 1, device: "cpu" });
      const faults = [];
      const compare = async (label, ...tensors) => {
        const [a, b] = await Promise.all(tensors.map((tensor) => tensor.toArray()));
        if (!a.every((value, i) => Object.is(value, b[i]))) faults.push(label);
      };
      for (const name of ${JSON.stringify(CASES)}) {
        const [format, groupSize, kind] = name.split("/");
        const values = reference[name + "/values"];
        const options = { format, shape: values.shape, groupSize: +groupSize || undefined };
        const packed = new QuantizedMatrix(reference[name + "/bytes"], options);
        await compare(name, dequantize(packed), values);
        if (kind === "wild") continue;
        const pairs = [[packed, values], ...["float16", "bfloat16"].map((dtype) => [values.to(dtype), values.to(dtype).to("float32")])];
        for (const [weight, plain] of pairs) {
          const all = linear(x, plain);
          for (const rows of [1, 2, 3, 4, 5, 13])
            await compare(name + " " + rows, linear(x.slice(0, -rows), weight), all.slice(0, -rows));
        }
      }
      const weight = reference["Q8_0//tame/values"];
      return { faults, product: await linear(x.slice(0, 0, 7), weight).toList() };`;
      const result = await evaluate(script, { NODE_KERNELS_CPU_LANES: String(lanes) });
      expect(result.faults).toEqual([]);
      const expected = product(randn([103, COLUMNS], 1).slice(0, 0, 7), reference["Q8_0//tame/values"]);
      await assertClose(expected, result.product, { atol: 2e-4, rtol: 1e-5 });
    },
  );
});

describe("QuantizedMatrix", () => {
  const bytes = (count: number) => Tensor.zeros([count], { dtype: "uint8", device: "cpu" });
  const make = (options = {}, count = 68) =>
    new QuantizedMatrix(bytes(count), { format: "Q8_0", shape: [2, 32], ...options });
  const x = () => randn([32], 1);

  test.each([
    [() => make({ format: "Q2_K" }), "INVALID_ARGUMENT", /format must be one of Q8_0, .*'Q2_K'/],
    [() => make({ format: "Q4_K" }), "INVALID_ARGUMENT", "columns in Q4_K must be a multiple of 256"],
    [() => make({ shape: [64] }), "INVALID_ARGUMENT", "[rows, columns]"],
    [() => make({}, 67), "SHAPE_MISMATCH", "takes 68 bytes, but got 67"],
    [() => make({ groupSize: 32 }), "INVALID_ARGUMENT", "left out for Q8_0"],
    [() => make({ format: "INT4", groupSize: 16 }), "INVALID_ARGUMENT", "groupSize must be a multiple of 32"],
    [() => make({ columnOrder: new Int32Array(32) }), "INVALID_ARGUMENT", "each of 0 to 31 once"],
    [() => make({ columnOrder: [0, 1] }), "INVALID_ARGUMENT", "each of 0 to 31 once"],
    [
      () => new QuantizedMatrix(x(), { format: "Q8_0", shape: [2, 32] }),
      "INVALID_ARGUMENT",
      "a uint8 Tensor",
    ],
    [() => make().slice(1 as 0), "INVALID_ARGUMENT", "cannot be split"],
    [() => dequantize(make(), { dtype: "int8" }), "INVALID_ARGUMENT", "one of float32"],
    [() => linear(randn([64], 1), make()), "SHAPE_MISMATCH", "[outputs, 64]"],
    [() => linear(x(), make(), { gate: randn([2, 32], 1).to("int8") }), "DTYPE_MISMATCH", '"gate"'],
    [() => linear(x(), make(), { bias: randn([2], 1).to("float16") }), "DTYPE_MISMATCH", '"bias"'],
    [() => linear(x().to("float16"), randn([2, 32], 1).to("bfloat16")), "DTYPE_MISMATCH", '"weight"'],
  ] as const)("refuses bad arguments %#", (action, code, message) =>
    scope(async () => expectFailure(action, code, message)),
  );

  test("lives as long as a tensor would", async () => {
    const columnOrder = Array.from({ length: 32 }, (_, i) => 31 - i);
    let dropped, kept;
    const returned = scope(() => {
      [dropped, kept] = [make({ columnOrder }), keep(make({ columnOrder }))];
      return dropped.slice(0, 1);
    });
    await expectFailure(() => linear(x(), dropped), "DISPOSED");
    for (const matrix of [kept, returned]) {
      expect(dequantize(matrix).shape).toEqual(matrix.shape);
      matrix.dispose();
      expect(matrix.disposed).toBe(true);
    }
  });
});
