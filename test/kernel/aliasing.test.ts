import fc from "fast-check";
import { getLocalKernel, memoryStats, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { expectFailure, range, valuesOf } from "../support/expect.js";
import { localKernel } from "../support/local-kernel.js";

const tensor = (name, more = {}) => ({ name, type: "tensor", ...more });
const vector = (length) => Tensor.from(range(length), { device: "cpu" });

/** The signatures are stored with the kernel, as those of release 0.1.0 are. */
async function load(ops) {
  const signatures = Object.entries(ops).map(([name, parameters]) => [name, { parameters }]);
  const stored = { format: 1, ops: Object.fromEntries(signatures) };
  return (await getLocalKernel(await localKernel("test/fixtures/ops/ops.cc", stored), { backend: "cpu" }))
    .ops;
}

const REVERSE = { reverse: [tensor("out", { role: "output", like: "x" }), tensor("x")] };

test("a kernel whose signature does not allow it never works in place", async () => {
  const { reverse } = await load(REVERSE);
  const x = Tensor.from([1, 2, 3, 4], { device: "cpu" });
  const before = memoryStats("cpu").liveBlocks;
  expect(reverse.run(x, { out: x })).toBe(x);
  expect(memoryStats("cpu").liveBlocks).toBeLessThanOrEqual(before);
  expect(await valuesOf(x)).toEqual([4, 3, 2, 1]);
});

test("an output may overlap the input in any way, however the two views came about", async () => {
  const ops = await load(REVERSE);
  const route = fc.constantFrom(
    (x) => x,
    (x) => x.bitcast("uint8").bitcast("float32"),
    (x) => Tensor.fromDLPack(x.toDLPack()),
    (x) => ops.same_tensor(x),
  );
  const check = async (length, from, to, toInput, toOutput) => {
    const whole = vector(12);
    const expected = range(12);
    expected.set(expected.slice(from, from + length).reverse(), to);
    ops.reverse(toOutput(whole.slice(0, to, to + length)), toInput(whole.slice(0, from, from + length)));
    expect(await whole.toArray()).toEqual(expected);
  };
  const length = fc.integer({ min: 1, max: 8 });
  await fc.assert(fc.asyncProperty(length, fc.nat(4), fc.nat(4), route, route, check), { seed: 11 });
});

test("tensors in lists are kept apart too, and the caller's list is unchanged", async () => {
  const ops = await load({
    reverse_first: [tensor("out", { role: "inout", list: true }), tensor("x", { list: true })],
  });
  const x = vector(4);
  const list = [x];
  ops.reverse_first(list, list);
  expect(list[0]).toBe(x);
  expect(await valuesOf(x)).toEqual([3, 2, 1, 0]);
});

test.each([
  [undefined, false],
  ["b", true],
  [["b"], true],
])("with inPlace %j, the kernel gets the same memory twice: %s", async (inPlace, same) => {
  const ops = await load({ same_memory: [tensor("a", { role: "output", inPlace }), tensor("b")] });
  const x = vector(4);
  expect(ops.same_memory(x, x.reshape([2, 2]))).toBe(same);
  expect(ops.same_memory(x, x.slice(0, 0, 3))).toBe(false);
  expect(ops.same_memory(x, x.bitcast("int16"))).toBe(false);
});

test("two outputs cannot be the same memory, but may interleave", async () => {
  const output = { role: "output", layout: "strided" };
  const ops = await load({ same_memory: [tensor("a", output), tensor("b", output)] });
  const x = vector(8);
  await expectFailure(() => ops.same_memory(x, x), "INVALID_ARGUMENT", /"a".* shares memory with "b"/);
  await expectFailure(() => ops.same_memory(x.slice(0, 3), x.slice(0, 0, 4)), "INVALID_ARGUMENT");
  expect(ops.same_memory(x.slice(0, 0, 8, 2), x.slice(0, 1, 8, 2))).toBe(false);
});

test("inPlace must name a parameter", () =>
  expectFailure(
    load({ reverse: [tensor("out", { inPlace: "y" }), tensor("x")] }),
    "INVALID_FILE",
    /names "y"/,
  ));
