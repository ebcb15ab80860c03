// What the comparison with PyTorch in elementwise.test.ts cannot show.
import { captureGraph, memoryStats, Tensor } from "node-kernels";
import {
  add,
  arange,
  bitwiseAnd,
  cat,
  clamp,
  div,
  erf,
  eq,
  floorDivide,
  fuse,
  log2,
  log10,
  lt,
  mul,
  neg,
  pow,
  remainder,
  stack,
  sub,
  where,
} from "node-kernels/ops";
import { expect, test } from "vitest";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";

describeEachDevice("elementwise ops", (device) => {
  const from = (values, dtype?) => Tensor.from(values, { dtype, device });

  test("write their output and nothing else, at any length and alignment", async () => {
    for (const dtype of ["uint8", "float16", "float32", "float64"] as const) {
      for (const length of [1, 3, 16, 17, 255, 4099, 16_390]) {
        for (const [start, to] of [
          [0, 0],
          [1, 0],
          [0, 3],
          [2, 2],
        ]) {
          const values = range(length + start).map((i) => i % 100);
          const out = Tensor.empty([length + 20], { dtype, device }).fill(255);
          add(from(values, dtype).slice(0, start), 1, { out: out.slice(0, to, to + length) });
          const expected = new Float32Array(length + 20).fill(255);
          expected.set(
            values.subarray(start).map((value) => value + 1),
            to,
          );
          expectSameBytes(await out.to("float32").toArray(), expected);
        }
      }
    }
  });

  test("read their inputs as they were, however `out` overlaps them", async () => {
    const size = 300;
    const matrix = () => from(range(size * size)).reshape([size, size]);
    for (const viewOf of [(x) => x, (x) => x.transpose(), (x) => x.select(0, 1), (x) => x.slice(1, 0, 1)]) {
      const x = matrix();
      const expected = await sub(x, viewOf(x)).toArray();
      expect(sub(x, viewOf(x), { out: x })).toBe(x);
      expectSameBytes(await x.toArray(), expected);
    }
    const x = from(range(100_001));
    add(x.slice(0, 0, -1), 1, { out: x.slice(0, 1) });
    expectSameBytes(await x.toArray(), range(100_001));
  });

  test("are exact on 64-bit and unsigned integers", async () => {
    const big = from([2n ** 64n - 1n, 2n ** 63n, 5n], "uint64");
    expect(await valuesOf(add(big, 2))).toEqual([1n, 2n ** 63n + 2n, 7n]);
    expect(await valuesOf(floorDivide(big, 2n ** 63n))).toEqual([1n, 1n, 0n]);
    expect(await valuesOf(lt(big, 6))).toEqual([0, 0, 1]);
    expect(await valuesOf(div(big, 2))).toEqual([2 ** 63, 2 ** 62, 2.5]);
    expect(await valuesOf(sub(from([2n ** 62n + 1n], "int64"), 2n ** 62n))).toEqual([1n]);
    expect(await valuesOf(floorDivide(neg(from([1, 2], "uint32")), 2))).toEqual([2 ** 31 - 1, 2 ** 31 - 1]);
    expect(await valuesOf(mul(from([65535], "uint16"), 2))).toEqual([65534]);
  });

  test("survive the integer divisions that trap", async () => {
    const [a, b] = [from([7, -(2 ** 31)], "int32"), from([0, -1], "int32")];
    expect(await valuesOf(floorDivide(a, b))).toEqual([0, -(2 ** 31)]);
    expect(await valuesOf(remainder(a, b))).toEqual([0, 0]);
  });

  test.each(["float32", "float64"])("give exact powers and logarithms in %s", async (dtype) => {
    const [bases, exponents] = [[...range(21)].map((i) => i - 10), [...range(8)]];
    const powers = pow(from(bases, dtype).unsqueeze(1), from(exponents, dtype));
    expect(await powers.toList()).toEqual(
      bases.map((x) => exponents.map((y) => Number(BigInt(x) ** BigInt(y)))),
    );
    expect(await valuesOf(log10(powers.select(0, -1)))).toEqual(exponents);
    expect(await valuesOf(log2(powers.select(0, 12)))).toEqual(exponents);
  });

  test("refuse bad arguments, and leak nothing", async () => {
    const [x, bytes, gone, small] = [
      from(range(6)),
      from([1, 2], "uint8"),
      from(range(6)),
      from([1], "float8_e5m2"),
    ];
    const [short, repeated] = [x.slice(0, 1), x.slice(0, 0, 1).expand([6])];
    gone.dispose();
    const before = memoryStats(device).liveBlocks;
    await expectFailure(() => add(x, bytes), "SHAPE_MISMATCH", /add .*\[6\] and \[2\]/);
    await expectFailure(() => add(x, "1"), "INVALID_ARGUMENT", /"b" of add must be a Tensor, a number/);
    await expectFailure(() => add(x, 2n ** 64n), "INVALID_ARGUMENT", /64-bit BigInt/);
    await expectFailure(() => add(x, 1, { alpha: 2 }), "INVALID_ARGUMENT", /no option "alpha"/);
    await expectFailure(() => add(x, 1, { out: short }), "SHAPE_MISMATCH", /\[6\], but has \[5\]/);
    await expectFailure(() => add(x, 1, { out: repeated }), "LAYOUT_MISMATCH", /expanded/);
    await expectFailure(() => eq(x, 1, { out: x }), "DTYPE_MISMATCH", /must be bool/);
    await expectFailure(() => add(x, gone), "DISPOSED");
    await expectFailure(() => add(small, 1), "DTYPE_MISMATCH", /float8_e5m2/);
    await expectFailure(() => bitwiseAnd(x, 1), "DTYPE_MISMATCH", /bool or integer/);
    await expectFailure(() => where(x, 1, 0), "DTYPE_MISMATCH", /"condition"/);
    await expectFailure(() => clamp(x), "INVALID_ARGUMENT", /"min"/);
    await expectFailure(() => clamp(bytes, 0, 256), "INVALID_ARGUMENT", /"max" .* range of uint8/);
    await expectFailure(() => lt(bytes, 256), "INVALID_ARGUMENT", /"b" of lt .* range of uint8/);
    await expectFailure(() => eq(-1, bytes), "INVALID_ARGUMENT", /"a" of eq .* range of uint8/);
    await expectFailure(() => remainder(bytes, 256), "INVALID_ARGUMENT", /range of uint8/);
    await expectFailure(() => cat([]), "INVALID_ARGUMENT", /one Tensor or more/);
    await expectFailure(() => cat([x, gone]), "DISPOSED");
    await expectFailure(() => stack([x, bytes]), "SHAPE_MISMATCH", /\[6\] and \[2\]/);
    await expectFailure(() => arange(0, Infinity), "INVALID_ARGUMENT", /"end"/);
    expect(memoryStats(device).liveBlocks).toBeLessThanOrEqual(before);
  });

  test("fuse traces once, and reads captured tensors on each call", async () => {
    const bias = from([10, 20]);
    let traces = 0;
    const scale = fuse((x, factor) => mul(x, factor));
    const affine = fuse((x, factor) => (traces++, add(scale(x, factor), neg(bias))));
    expect(await valuesOf(affine(from([1, 2]), 2, from([1, 2, 3])))).toEqual([-8, -16]);
    bias.fill(1);
    const x = from([1, 2]);
    expect(await valuesOf(affine(x, 0.5, 0, { out: x }))).toEqual([-0.5, 0]);
    expect(traces).toBe(1);
  });

  test("fuse takes its most tensors, each with eight dimensions of its own", async () => {
    const total = fuse((...values) => values.reduce((a, b) => add(a, b)));
    const x = from(range(256)).reshape(Array(8).fill(2)).permute([7, 6, 5, 4, 3, 2, 1, 0]);
    const numbers = [...range(160)];
    expect(await valuesOf(total(...Array(32).fill(x), ...numbers))).toEqual(
      await valuesOf(add(mul(x, 32), 12720)),
    );
    await expectFailure(() => total(...Array(33).fill(x)), "INVALID_ARGUMENT", /32 tensors/);
  });

  test("fuse takes its most ops, and refuses more", async () => {
    const addedUp = (times) => fuse((x) => [...range(times)].reduce((sum) => add(sum, x), x))(from([1, 2]));
    expect(await valuesOf(addedUp(1000))).toEqual([1001, 2002]);
    for (const times of [1001, 100_000])
      await expectFailure(() => addedUp(times), "INVALID_ARGUMENT", /1000 ops/);
  });

  test("fuse explains what a function cannot do", async () => {
    const x = from([1, 2]);
    const refusals = [
      [(a) => mul(a, a * 2), /JavaScript's operators/],
      [(a) => a.transpose(), /`.transpose`/],
      [(a) => add(a, 1, { out: x }), /`out`/],
      [(a) => add(a, "1"), /"b" of add/],
      [(a) => [a], /result of an elementwise op/],
      [(a, b) => add(a, b), /"b" of add .* undefined/],
      [(a) => cat([a, a]), /one Tensor or more/],
    ];
    for (const [body, message] of refusals)
      await expectFailure(() => fuse(body)(x), "INVALID_ARGUMENT", message);
    expect(await valuesOf(add(x, 1))).toEqual([2, 3]);
  });

  test("cat and stack write to views and to their own inputs, and take thousands of tensors", async () => {
    for (const step of [1, 2]) {
      const x = from(range(6 * step)).slice(0, 0, Infinity, step);
      cat([x.slice(0, 2), x.slice(0, 0, 2)], 0, { out: x });
      expect(await valuesOf(x)).toEqual([2, 3, 4, 5, 0, 1].map((value) => value * step));
    }
    for (const count of [1024, 3000]) {
      const x = from(range(count));
      expectSameBytes(
        await stack(Array.from({ length: count }, (_, i) => x.select(0, i))).toArray(),
        range(count),
      );
    }
    const wide = from(range(600_000)).reshape([3, -1]);
    const halves = [wide.slice(1, 0, 50_001).clone(), wide.slice(1, 50_001).clone()];
    expectSameBytes(await cat(halves, 1).toArray(), range(600_000));
  });
});

describeGpu("elementwise ops with a GPU", () => {
  test("refuse tensors on two devices", async () => {
    const [x, y] = [Tensor.zeros([2]), Tensor.zeros([2], { device: "cpu" })];
    await expectFailure(() => add(x, y), "DEVICE_MISMATCH", /"b" of add is on cpu/);
    await expectFailure(() => add(x, 1, { out: y }), "DEVICE_MISMATCH", /"out"/);
    await expectFailure(() => add(y, 1, { out: x }), "DEVICE_MISMATCH", /"out"/);
    await expectFailure(() => cat([x, y]), "DEVICE_MISMATCH", /Tensor 1 of cat/);
  });

  test("are captured in a graph, even on their first call", async () => {
    const x = Tensor.zeros([5]);
    const chain = fuse((a, b) => add(erf(a), b));
    let y;
    using graph = captureGraph(() => void (y = cat([chain(x, arange(5)), x])));
    x.fill(100);
    graph.replay();
    expect(await valuesOf(y)).toEqual([1, 2, 3, 4, 5, 100, 100, 100, 100, 100]);
  });

  test("keep the order of a long chain of overlapped launches", async () => {
    let x = Tensor.zeros([600, 500]);
    for (let i = 0; i < 1000; i++) {
      using previous = x;
      using turned = previous.transpose();
      x = add(turned, 1);
    }
    expectSameBytes(await x.toArray(), new Float32Array(300_000).fill(1000));
  });

  test("reach past 2^31 elements, and past 2^31 rows", async () => {
    const count = 2 ** 31 + 5;
    using x = arange(count, { dtype: "uint8" });
    add(x, 1, { out: x });
    using last = x.slice(0, -7);
    expect(await valuesOf(last)).toEqual([255, 0, 1, 2, 3, 4, 5]);
    for (const make of [
      (column) => add(column, Tensor.from([0, 0], { dtype: "uint8" })),
      (column) => cat([column, column], 1),
    ]) {
      using column = x.unsqueeze(1);
      using pairs = make(column);
      using end = pairs.slice(0, -3);
      expect(await valuesOf(end)).toEqual([3, 3, 4, 4, 5, 5]);
    }
  });
});
