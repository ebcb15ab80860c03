import fc from "fast-check";
import { getKernel, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeEachDevice } from "../support/gpu.js";

const count = (shape) => shape.reduce((a, b) => a * b, 1);

/** The reference: a shape and a flat list of values, gathered anew for every step. */
function gather(model, shape, sourceIndex) {
  const values = Array.from({ length: count(shape) }, (_, flat) => {
    const index = shape.map((size, dim) => Math.floor(flat / count(shape.slice(dim + 1))) % size);
    return model.values[sourceIndex(index).reduce((sum, at, dim) => sum * model.shape[dim] + at, 0)];
  });
  return { shape, values };
}

function step(tensor, model, [kind, a, b, c, d]) {
  const { shape } = model;
  if (kind === 0 || shape.length === 0) {
    const total = model.values.length;
    const first = [2, 3, 4, 1].slice(a % 4).find((size) => total % size === 0);
    const next = [[total], [first, total / first], [total / first, 1, first]][b % 3];
    return [tensor.reshape(next), { ...model, shape: next }];
  }
  const [dim, other] = [a % shape.length, b % shape.length];
  if (kind === 1 && shape[dim] > 0) {
    const at = b % shape[dim];
    return [
      tensor.select(dim, at),
      gather(model, shape.toSpliced(dim, 1), (index) => index.toSpliced(dim, 0, at)),
    ];
  }
  if (kind === 4 && shape.length < 6) {
    const times = (c % 3) + 1;
    return [
      tensor.unsqueeze(dim).expand(shape.map(() => -1).toSpliced(dim, 0, times)),
      gather(model, shape.toSpliced(dim, 0, times), (index) => index.toSpliced(dim, 1)),
    ];
  }
  if (kind === 5) {
    const next = shape.filter((size, at) => size !== 1 || (c % 2 && at !== dim));
    return [c % 2 ? tensor.squeeze(dim) : tensor.squeeze(), { ...model, shape: next }];
  }
  if (kind === 2) {
    const [start, end, by] = [(b % 4) - 1, c % 3 ? 9 : -1, (d % 2) + 1];
    const kept = [...Array(shape[dim]).keys()].slice(start, end).filter((_, i) => i % by === 0);
    return [
      tensor.slice(dim, start, end, by),
      gather(model, shape.with(dim, kept.length), (index) => index.with(dim, kept[index[dim]])),
    ];
  }
  const swap = (list) => list.with(dim, list[other]).with(other, list[dim]);
  const swapped = c % 2 ? tensor.transpose(dim, other) : tensor.permute(swap([...shape.keys()]));
  return [swapped, gather(model, swap(shape), swap)];
}

describeEachDevice("views", (device) => {
  test("expand shares memory, and refuses shapes that do not broadcast", async () => {
    const column = Tensor.from([[1], [2]], { device });
    const wide = column.expand([2, -1, 3]);
    expect([wide.shape, wide.strides]).toEqual([
      [2, 2, 3],
      [0, 1, 0],
    ]);
    column.fill(7);
    expect(await valuesOf(wide)).toEqual(Array(12).fill(7));
    expect(column.expand([2, 0]).shape).toEqual([2, 0]);
    for (const shape of [[3, 1], [2], [-1, 2, 1], [0, 1]])
      await expectFailure(() => column.expand(shape), "SHAPE_MISMATCH", /Cannot expand \[2, 1\]/);
    await expectFailure(() => column.expand([2, -2]), "INVALID_ARGUMENT");
    await expectFailure(() => column.unsqueeze(3), "INVALID_ARGUMENT");
    await expectFailure(() => column.squeeze(2), "INVALID_ARGUMENT");
    await expectFailure(() => Tensor.zeros(Array(8).fill(1), { device }).unsqueeze(0), "INVALID_ARGUMENT");
  });

  test("no write reaches an expanded view", async () => {
    const row = Tensor.from([1, 2], { device });
    const twice = row.expand([2, 2]);
    const addOne = await getKernel("builtin:add-one");
    for (const write of [
      () => twice.fill(0),
      () => twice.transpose().fill(0),
      () => twice.copyFrom(range(4)),
      () => twice.copyFrom(Tensor.zeros([2, 2], { device })),
      () => twice.copyFrom(Tensor.zeros([2, 2], { device: "cpu", dtype: "int8" })),
      () => addOne.ops.add_one(twice, Tensor.zeros([2, 2], { device })),
    ])
      await expectFailure(write, "LAYOUT_MISMATCH", /clone/);
    expect(await valuesOf(addOne.run(twice))).toEqual([2, 3, 2, 3]);
    expect(await valuesOf(Tensor.fromDLPack(twice.toDLPack()))).toEqual([1, 2, 1, 2]);
    // One copy of the row repeats nothing.
    twice.select(0, 1).fill(5);
    expect(await valuesOf(row)).toEqual([5, 5]);
  });

  test("any chain of views reads as plain arrays do", async () => {
    const shapes = fc.array(fc.constantFrom(1, 2, 3, 4, 8), { maxLength: 4 });
    const steps = fc.array(fc.tuple(fc.nat(5), fc.nat(20), fc.nat(20), fc.nat(20), fc.nat(20)), {
      maxLength: 5,
    });
    const dtypes = fc.constantFrom("uint8", "float16", "int32", "float64");
    const property = fc.asyncProperty(shapes, dtypes, steps, async (shape, dtype, chain) => {
      let model = { shape, values: Array.from(range(count(shape)), (value) => value % 251) };
      let tensor = Tensor.from(model.values, { shape, dtype, device });
      for (const choice of chain) [tensor, model] = step(tensor, model, choice);
      expect(tensor.shape).toEqual(model.shape);
      expect(await valuesOf(tensor)).toEqual(model.values);
      expect(await valuesOf(tensor.contiguous())).toEqual(model.values);
    });
    await fc.assert(property, { seed: 7, numRuns: 600 });
  });

  test.each([
    [3, 70, 130],
    [1, 1025, 33],
    [2, 64, 64],
  ])("a transposed copy of [%i, %i, %i] is exact", async (batch, rows, columns) => {
    const length = batch * rows * columns;
    const x = Tensor.from(range(length), { shape: [batch, rows, columns], device });
    const source = (i) =>
      i - (i % (rows * columns)) + (i % rows) * columns + (Math.floor(i / rows) % columns);
    expectSameBytes(await x.transpose().toArray(), range(length).map(source));
    expectSameBytes(await x.transpose().to("int32").toArray(), Int32Array.from(range(length), source));
  });

  test("a copy between windows at any offsets touches just the target's", async () => {
    const dtypes = fc.constantFrom("uint8", "float16", "bfloat16", "float32", "int64");
    const widths = fc.constantFrom(1, 2, 4, 8, 16, 32);
    const property = fc.asyncProperty(
      dtypes,
      dtypes,
      widths,
      fc.nat(16),
      fc.nat(16),
      async (to, from, width, at, start) => {
        const target = Tensor.zeros([2, 48], { dtype: to, device });
        const source = Tensor.from(range(96), { shape: [2, 48], dtype: from, device });
        target.slice(1, at, at + width).copyFrom(source.slice(1, start, start + width));
        const expected = range(96).map((i) => (i % 48 >= at && i % 48 < at + width ? i - at + start : 0));
        expect(await target.readInto(new Float32Array(96))).toEqual(expected);
      },
    );
    await fc.assert(property, { seed: 11, numRuns: 1000 });
  });

  test("a view shares memory, and outlives its base", async () => {
    const base = Tensor.from(range(24), { shape: [2, 3, 4], device });
    const view = base.slice(2, 0, 2).reshape([-1, 2]);
    expect([view.shape, view.strides, view.isContiguous]).toEqual([[6, 2], [4, 1], false]);
    base.select(0, 1).fill(-1);
    base.dispose();
    expect(await valuesOf(view)).toEqual([0, 1, 4, 5, 8, 9, -1, -1, -1, -1, -1, -1]);
  });
});

test.each([
  [(x) => x.reshape([4]), "SHAPE_MISMATCH", /\[2, 3\].* to \[4\]/],
  [(x) => x.reshape([-1, 4]), "SHAPE_MISMATCH", /\[-1, 4\]/],
  [(x) => x.reshape([-1, 0]), "SHAPE_MISMATCH", /\[-1, 0\]/],
  [(x) => x.reshape([-1, -1]), "INVALID_ARGUMENT", /shape/],
  [(x) => x.transpose(0, 2), "INVALID_ARGUMENT", /-2 to 1/],
  [(x) => x.permute([0, 0]), "INVALID_ARGUMENT", /ordering/],
  [(x) => x.slice(0, 0.5), "INVALID_ARGUMENT", /start/],
  [(x) => x.slice(0, 0, 2, 0), "INVALID_ARGUMENT", /step/],
  [(x) => x.select(1, 3), "INVALID_ARGUMENT", /index/],
  [(x) => x.bitcast("float64"), "LAYOUT_MISMATCH", /multiples of 8/],
  [(x) => x.reshape([6]).slice(0, 1, 3).bitcast("float64"), "LAYOUT_MISMATCH", /address/],
])("%s is refused", (view, code, message) => expectFailure(() => view(Tensor.zeros([2, 3])), code, message));
