import { AssertionError } from "node:assert";
import fc from "fast-check";
import { Tensor } from "node-kernels";
import { assertClose } from "node-kernels/testing";
import { expect, test } from "vitest";
import { expectFailure } from "../support/expect.js";
import { describeEachDevice } from "../support/gpu.js";

describeEachDevice("item, toList and fromBytes", (device) => {
  test("toList gives back what Tensor.from took", async () => {
    const lists = [
      2.5,
      true,
      2n ** 63n - 1n,
      [],
      [[], []],
      [
        [1, 2],
        [3, 4],
      ],
      [[[true], [false]]],
      [-1n, 5n],
    ];
    for (const list of lists) expect(await Tensor.from(list, { device }).toList()).toEqual(list);
    const transposed = Tensor.from([[1, 2]], { device, dtype: "bfloat16" }).transpose();
    expect(await transposed.toList()).toEqual([[1], [2]]);
  });

  test("item reads one element, as it was at the call", async () => {
    const x = Tensor.from([[1, 2]], { device, dtype: "uint64" });
    const second = x.slice(1, 1).item();
    x.fill(0);
    expect(await second).toBe(2n);
    expect(await x.select(1, 0).to("bool").item()).toBe(false);
    await expectFailure(x.item(), "SHAPE_MISMATCH", /has 2/);
    await expectFailure(x.slice(1, 2).item(), "SHAPE_MISMATCH", /has 0/);
  });

  test("fromBytes keeps every bit, from any offset", async () => {
    const dtypes = fc.constantFrom("float64", "float32", "bfloat16", "float8_e5m2", "int16", "uint64");
    const bytes = fc.uint8Array({ minLength: 40, maxLength: 40 });
    const property = fc.asyncProperty(
      dtypes,
      bytes,
      fc.nat(7),
      fc.nat(4),
      async (dtype, all, start, words) => {
        const part = all.slice(start, start + 8 * words);
        for (const source of [new DataView(all.buffer, start, part.length), part.buffer]) {
          const tensor = Tensor.fromBytes(source, { dtype, device });
          expect([tensor.dtype, await tensor.bitcast("uint8").toArray()]).toEqual([dtype, part]);
        }
      },
    );
    await fc.assert(property, { seed: 3, numRuns: 50 });
    const flags = Tensor.fromBytes(Buffer.from([0, 9]), { dtype: "bool", shape: [2, 1], device });
    expect(await flags.bitcast("uint8").toList()).toEqual([[0], [1]]);
  });

  test("fromBytes refuses bytes that do not fill the shape, and a missing dtype", async () => {
    const from = (source, options) => () => Tensor.fromBytes(source, { device, ...options });
    await expectFailure(from(Buffer.alloc(6), { dtype: "int32" }), "SHAPE_MISMATCH", /8 bytes, but got 6/);
    await expectFailure(from(Buffer.alloc(8), { dtype: "int32", shape: [1] }), "SHAPE_MISMATCH");
    await expectFailure(from(Buffer.alloc(8), {}), "INVALID_ARGUMENT", /dtype/);
    await expectFailure(from([1], { dtype: "uint8" }), "INVALID_ARGUMENT", /bytes/);
  });
});

describeEachDevice("assertClose", (device) => {
  const on = (data, dtype?) => Tensor.from(data, { device, dtype });

  test("accepts what is within the tolerance", async () => {
    await assertClose(on([0.1, -Infinity], "bfloat16"), Tensor.from([0.1, -Infinity], { device: "cpu" }));
    await assertClose(on([[0.1], [0.2]]), Float64Array.of(0.1, 0.2));
    await assertClose(on(104), 100, { atol: 1, rtol: 0.03 });
    await assertClose(on([NaN]), [NaN], { equalNan: true });
    await assertClose(on([2n ** 64n - 1n], "uint64"), [2n ** 64n - 1n]);
    await assertClose(on([-3n]), [-3]);
    await expect(assertClose(on([true]), [true])).resolves.toBeUndefined();
  });

  test.for([
    [
      [
        [1, 2],
        [3, 4],
      ],
      [
        [1, 2.5],
        [5, 4],
      ],
      {},
      /2 of 4 .* is 2 at \[1, 0\]: expected 5, but got 3/,
    ],
    [[1, 2], [[1, 2]], {}, /shape \[1, 2\], but got \[2\]/],
    [[1, 2], new Float32Array(3), {}, /shape \[3\], but got \[2\]/],
    [[NaN, 9], [NaN, 0], {}, /is NaN at \[0\]/],
    [[1], [Infinity], { rtol: 1 }, /expected Infinity/],
    [[2n ** 60n], [2n ** 60n + 1n], {}, /difference is 1 /],
    [104.5, 100, { atol: 1, rtol: 0.03 }, /atol 1, rtol 0.03/],
  ])("says where and how far tensors differ: %#", async ([actual, expected, options, message]) => {
    const error = await assertClose(on(actual), expected, options).catch((error) => error);
    expect(error).toBeInstanceOf(AssertionError);
    expect(error.message).toMatch(message);
  });

  test("refuses a bad option, and a promise that was not awaited", async () => {
    await expectFailure(assertClose(on(1), 1, { atol: NaN }), "INVALID_ARGUMENT", /atol/);
    await expectFailure(assertClose(on(1).toArray(), 1), "INVALID_ARGUMENT", /actual/);
  });
});
