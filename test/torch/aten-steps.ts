// Random programs for fixtures/aten.cc, whose one op takes a tensor, the name of a step and some numbers.
import fc from "fast-check";
import { synchronize, Tensor } from "node-kernels";
import { expect } from "vitest";

const dimension = fc.integer({ min: -3, max: 2 });
const index = fc.integer({ min: -4, max: 4 });
const shape = fc.array(fc.constantFrom(-1, 1, 2, 3, 4, 6, 12), { minLength: 1, maxLength: 4 });
const sizes = fc.array(fc.integer({ min: 0, max: 4 }), { maxLength: 3 });
const distinctDimensions = fc.uniqueArray(fc.nat(2), { maxLength: 2 });
const vector = fc.array(fc.nat(2), { minLength: 1, maxLength: 4 });
const none = fc.constant([]);

const STEPS = {
  transpose: fc.tuple(dimension, dimension),
  narrow: fc.tuple(dimension, index, fc.nat(3)),
  slice: fc.tuple(dimension, index, fc.integer({ min: -2, max: 9 }), fc.integer({ min: 1, max: 2 })),
  select: fc.tuple(dimension, index),
  squeeze: fc.tuple(dimension),
  unsqueeze: fc.tuple(dimension),
  flatten: fc.tuple(dimension, dimension),
  expand: fc.constantFrom([2, 2, 3, 4], [2, -1, -1, -1], [-1, 3, -1], [5]),
  view: shape,
  reshape: shape,
  pad: fc
    .array(fc.tuple(fc.integer({ min: -1, max: 2 }), fc.nat(2)), { maxLength: 2 })
    .map((pairs) => pairs.flat()),
  ...Object.fromEntries(
    ["sum", "sum_keep", "sum_out", "flip", "amax", "amax_keep"].map((name) => [name, distinctDimensions]),
  ),
  ...Object.fromEntries(["zeros", "full", "empty", "old_zeros", "plain_zeros"].map((name) => [name, sizes])),
  permute: fc.constantFrom([2, 0, 1], [-1, 1, 0], [1, 0], [0, 0, 1]),
  index_select: fc.tuple(dimension, fc.array(fc.nat(2), { maxLength: 4 })).map((parts) => parts.flat()),
  matmul: fc.tuple(dimension, dimension),
  ...Object.fromEntries(
    ["masked_select", "subtract", "matmul_vector", "vector_matmul"].map((name) => [name, vector]),
  ),
  ...Object.fromEntries(["sort", "argsort"].map((name) => [name, fc.tuple(dimension, fc.nat(1))])),
  ...Object.fromEntries(
    ["storage_size", "item_int32", "item_int64", "item_bool"].map((name) => [name, fc.tuple(fc.nat(1))]),
  ),
  old_copy: fc.constantFrom([2, 3, 4], [2, 2, 3, 4], [4]),
  ...Object.fromEntries(
    [
      "bits",
      "contiguous",
      "clone",
      "cast",
      "fill_like",
      "strided",
      "old_zero",
      "blob",
      "with_nan",
      "mm_out",
      "is_pinned",
    ].map((name) => [name, none]),
  ),
};
export const signatures = { ops: { step: { parameters: [{ name: "x", layout: "strided" }] } } };

/** What a step gives, short of strides that never matter; or that it failed. */
async function outcome(op, x, [name, numbers]) {
  try {
    const tensor = op(x, name, numbers);
    // On a GPU, this is what reports an index out of range.
    await synchronize();
    const { shape, strides, numel } = tensor;
    const layout = numel > 0 && !x.strides.includes(0) && strides.filter((_, i) => shape[i] > 1);
    return { tensor, facts: { shape, layout, isView: numel > 0 && tensor.address === x.address } };
  } catch {
    return { facts: "failed" };
  }
}

/** Runs each program on two implementations of the op, and expects the same results and the same failures. */
export async function compareSteps(tested, reference, skipped = /^$/) {
  const names = Object.keys(STEPS).filter((name) => !skipped.test(name));
  const step = fc.oneof(...names.map((name) => fc.tuple(fc.constant(name), STEPS[name])));
  const succeeded = new Set();
  const property = fc.asyncProperty(fc.array(step, { minLength: 1, maxLength: 5 }), async (steps) => {
    // Out of order and with ties, for the sort.
    const values = Float32Array.from({ length: 24 }, (_, i) => (i * 7) % 11);
    let [x, y] = [tested, reference].map(({ device }) => Tensor.from(values, { shape: [2, 3, 4], device }));
    for (const each of steps) {
      // torch lets a few operations treat a scalar as a vector.
      if (x.shape.length === 0 || x.numel === 0) break;
      const [found, expected] = [await outcome(tested.step, x, each), await outcome(reference.step, y, each)];
      expect(found.facts).toEqual(expected.facts);
      if (!found.tensor) continue;
      expect(found.tensor.device).toBe(tested.device);
      expect(await found.tensor.toArray()).toEqual(await expected.tensor.toArray());
      succeeded.add(each[0]);
      [x, y] = [found.tensor, tested.device === reference.device ? found.tensor : expected.tensor];
    }
  });
  await fc.assert(property, { seed: 3, numRuns: 1000 });
  expect([...succeeded].sort()).toEqual(names.sort());
}
