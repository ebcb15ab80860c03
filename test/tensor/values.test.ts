import { inspect } from "node:util";
import fc from "fast-check";
import { Tensor } from "node-kernels";
import { describe, expect, test } from "vitest";
import { DTYPES } from "../../lib/runtime/tensor/dtype.js";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";

/** Exponent and mantissa bits. */
const SMALL_FLOATS = { float16: [5, 10], bfloat16: [8, 7], float8_e4m3fn: [4, 3], float8_e5m2: [5, 2] };

/** Every value of a small float, by its bits, from the format's definition. */
function decodeAll(dtype) {
  const [e, m] = SMALL_FLOATS[dtype];
  return Array.from({ length: 2 ** (e + m + 1) }, (_, bits) => {
    const [sign, exponent, mantissa] = [bits >> (e + m) ? -1 : 1, (bits >> m) % 2 ** e, bits % 2 ** m];
    if (exponent === 2 ** e - 1) {
      if (dtype !== "float8_e4m3fn") return mantissa ? NaN : sign * Infinity;
      if (mantissa === 7) return NaN;
    }
    return sign * (mantissa / 2 ** m + (exponent ? 1 : 0)) * 2 ** (Math.max(exponent, 1) - 2 ** (e - 1) + 1);
  });
}

const INTEGER_ARRAYS = {
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

describe("bad input", () => {
  test.each([
    [() => Tensor.from([[1, 2], [3]]), "SHAPE_MISMATCH", /ragged/],
    [() => Tensor.from([1, [2]]), "SHAPE_MISMATCH", /ragged/],
    [() => Tensor.from(["1"]), "INVALID_ARGUMENT", /got '1'/],
    [() => Tensor.from(undefined), "INVALID_ARGUMENT", /typed array/],
    [() => Tensor.from(new ArrayBuffer(4)), "INVALID_ARGUMENT", /typed array/],
    [() => Tensor.from(range(4), { shape: [3] }), "SHAPE_MISMATCH", /3 elements.* 4/],
    [() => Tensor.from([256], { dtype: "uint8" }), "INVALID_ARGUMENT", /0 to 255/],
    [() => Tensor.from([1.5], { dtype: "int64" }), "INVALID_ARGUMENT", /integer/],
    [() => Tensor.from([1], { dytpe: "int8" }), "INVALID_ARGUMENT", /no option "dytpe"/],
    [() => Tensor.empty([2], { dtype: "float" }), "INVALID_ARGUMENT", /one of float64/],
    [() => Tensor.empty([2], { device: "gpu" }), "INVALID_ARGUMENT", /"cuda:N"/],
    [() => Tensor.empty([2], { device: "cuda:99" }), "NO_DEVICE", /cuda:99/],
    [() => Tensor.empty([-1]), "INVALID_ARGUMENT", /non-negative/],
    [() => Tensor.empty(new Array(2)), "INVALID_ARGUMENT", /non-negative/],
    [() => Tensor.empty(4), "INVALID_ARGUMENT", /array/],
    [() => Tensor.empty(Array(9).fill(1)), "INVALID_ARGUMENT", /up to 8/],
    [() => Tensor.empty([2 ** 40, 2 ** 40]), "OUT_OF_MEMORY", /No device/],
    [() => Tensor.randn([2], { dtype: "int32" }), "DTYPE_MISMATCH", /float/],
    [() => Tensor.zeros([2]).readInto(range(3)), "SHAPE_MISMATCH", /has 3/],
    [() => Tensor.zeros([2]).readInto([0, 0]), "INVALID_ARGUMENT", /typed array/],
    [() => Tensor.zeros([2]).copyFrom(Tensor.zeros([1, 2])), "SHAPE_MISMATCH", /shapes differ/],
    [() => Tensor.zeros([2]).to("half"), "INVALID_ARGUMENT", /half/],
    [() => new Tensor([1]), "INVALID_ARGUMENT", /Tensor.from/],
  ])("%s", expectFailure);
});

describeEachDevice("values", (device) => {
  test("nested arrays give their shape and a natural dtype", async () => {
    const cases = [
      [
        [
          [1, 2],
          [3, 4],
        ],
        "float32",
        [2, 2],
        [1, 2, 3, 4],
      ],
      [[2n ** 63n - 1n, -(2n ** 63n)], "int64", [2], [2n ** 63n - 1n, -(2n ** 63n)]],
      [[true, false], "bool", [2], [1, 0]],
      [[Int16Array.of(1), Int16Array.of(-2)], "int16", [2, 1], [1, -2]],
      [7, "float32", [], [7]],
      [[[], []], "float32", [2, 0], []],
    ];
    for (const [data, dtype, shape, values] of cases) {
      const tensor = Tensor.from(data, { device });
      expect([tensor.dtype, tensor.shape, tensor.device, await valuesOf(tensor)]).toEqual([
        dtype,
        shape,
        device,
        values,
      ]);
    }
  });

  test.each(Object.keys(SMALL_FLOATS))(
    "%s decodes every bit pattern, and rounds to nearest even",
    async (dtype) => {
      const all = decodeAll(dtype);
      const bits = (all.length > 256 ? Uint16Array : Uint8Array).from(all.keys());
      expect(await valuesOf(Tensor.from(bits, { device }).bitcast(dtype))).toEqual(all);

      const steps = all.slice(0, all.length / 2).filter(Number.isFinite);
      for (const [Source, nudge] of [
        [Float32Array, 2 ** -6],
        [Float64Array, 2 ** -30],
      ]) {
        const probes = steps
          .slice(1)
          .flatMap((high, i) => [0.5 - nudge, 0.5, 0.5 + nudge].map((t) => steps[i] + t * (high - steps[i])));
        const expected = steps.slice(1).flatMap((high, i) => [steps[i], i % 2 ? high : steps[i], high]);
        expectSameBytes(
          await Tensor.from(Source.from(probes), { dtype, device }).toArray(),
          Float32Array.from(expected),
        );
      }
      const overflow = dtype === "float8_e4m3fn" ? NaN : Infinity;
      expect(await valuesOf(Tensor.from([1e39, NaN, -0], { dtype, device }))).toEqual([overflow, NaN, -0]);
    },
  );

  test.each(["float16", "bfloat16"])("casts to and from %s agree at every alignment", async (dtype) => {
    const x = Tensor.randn([4, 64], { seed: 1, device });
    const viaDouble = x.to("float64").to(dtype);
    for (const start of [0, 1, 4]) {
      const expected = await viaDouble
        .slice(1, start, start + 8)
        .to("float64")
        .readInto(new Float32Array(32));
      expectSameBytes(
        await x
          .slice(1, start, start + 8)
          .to(dtype)
          .toArray(),
        expected,
      );
      expectSameBytes(await viaDouble.slice(1, start, start + 8).toArray(), expected);
    }
  });

  test("casts between integers wrap as typed arrays do, with all 64 bits", async () => {
    const values = fc.sample(fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), { seed: 1, numRuns: 50 });
    const cast = (list, dtype) =>
      INTEGER_ARRAYS[dtype].from(list, (n) =>
        dtype.endsWith("64") ? BigInt(n) : Number(BigInt.asIntN(32, BigInt(n))),
      );
    for (const from in INTEGER_ARRAYS) {
      const source = cast(values, from);
      const tensor = Tensor.from(source, { device });
      for (const to in INTEGER_ARRAYS) expect(await tensor.to(to).toArray()).toEqual(cast(source, to));
      expect(await tensor.to("float64").toArray()).toEqual(Float64Array.from(source, Number));
    }
  });

  test("floats become integers by truncation, and bools by being non-zero", async () => {
    for (const dtype of ["float32", "float64"]) {
      const x = Tensor.from([1.9, -1.9, NaN, 1e30, -1e30, 0], { dtype, device });
      expect(await valuesOf(x.to("int64"))).toEqual([1n, -1n, 0n, 2n ** 63n - 1n, -(2n ** 63n), 0n]);
      expect(await valuesOf(x.slice(0, 0, 3).to("int8"))).toEqual([1, -1, 0]);
      expect(await valuesOf(x.to("bool"))).toEqual([1, 1, 1, 1, 1, 0]);
    }
  });

  test.each([0, 1, 15, 4096, 65_536, 65_537, 524_289, 4_194_305, 20_000_003])(
    "%i bytes make the round trip",
    async (length) => {
      const bytes = new Uint8Array(length + 1).subarray(1);
      for (let i = 0; i < length; i++) bytes[i] = (i * 2654435761) >>> 24;
      const expected = bytes.slice();
      using tensor = Tensor.from(bytes, { device });
      bytes.fill(0);
      expectSameBytes(await tensor.toArray(), expected);
      expectSameBytes(await tensor.slice(0, 1).toArray(), expected.subarray(1));
      expect(await tensor.readInto(bytes)).toBe(bytes);
      expectSameBytes(bytes, expected);
    },
  );

  test.each([100, 50_000, 700_001, 3_000_000])(
    "a read of %i values is not disturbed by what comes after it",
    async (length) => {
      const tensor = Tensor.from(range(length), { device });
      const first = tensor.toArray();
      const second = tensor.fill(7).toArray();
      tensor.dispose();
      Tensor.zeros([length], { device });
      expectSameBytes(await first, range(length));
      expectSameBytes(await second, new Float32Array(length).fill(7));
    },
  );

  test("each of a burst of reads gets its own values", async () => {
    const tensor = Tensor.empty([700_001], { device });
    const arrays = await Promise.all(Array.from({ length: 8 }, (_, i) => tensor.fill(i).toArray()));
    arrays.forEach((array, i) => expectSameBytes(array, new Float32Array(700_001).fill(i)));
  });

  test("fill gives what a cast does, in every dtype and at any alignment, and touches nothing else", async () => {
    const value = fc.constantFrom(1, -2.7, 300.5, 1e30, -0);
    const property = fc.asyncProperty(
      fc.constantFrom(...DTYPES.keys()),
      value,
      fc.constantFrom(0, 1, 2, 4, 16),
      fc.constantFrom(1, 6, 16, 32),
      async (dtype, value, start, count) => {
        const filled = Tensor.zeros([2, 48], { dtype, device });
        filled.slice(1, start, start + count).fill(value);
        const wanted = Float64Array.from(range(96), (i) =>
          i % 48 >= start && i % 48 < start + count ? value : 0,
        );
        expectSameBytes(await filled.toArray(), await Tensor.from(wanted, { dtype, device }).toArray());
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  test.each([0, 1])(
    "a long run of odd length from element %i is filled, copied and cast to its end",
    async (start) => {
      const count = 2 ** 21 + 7;
      const values = new Float32Array(count + 2).map((_, i) => i % 251);
      const run = (tensor) => tensor.slice(0, start, start + count);
      const source = Tensor.from(values, { device });
      for (const dtype of ["float32", "bfloat16", "float16", "uint8"])
        expectSameBytes(
          await run(source).to(dtype).clone().readInto(new Float32Array(count)),
          values.slice(start, start + count),
        );
      run(source).fill(-1);
      expectSameBytes(await source.toArray(), values.fill(-1, start, start + count));
    },
  );

  test("readInto and copyFrom convert, and honour strides", async () => {
    const x = Tensor.zeros([2, 3], { dtype: "bfloat16", device });
    x.transpose().copyFrom(Int32Array.of(1, 2, 3, 4, 5, 6));
    x.select(1, 1).fill(-1);
    expect(await x.readInto(new Float64Array(6))).toEqual(Float64Array.of(1, -1, 5, 2, -1, 6));
  });

  test("a copy between overlapping views reads before it writes", async () => {
    const x = Tensor.from(range(100_001), { device });
    x.slice(0, 1).copyFrom(x.slice(0, 0, -1));
    expectSameBytes(await x.slice(0, 1).toArray(), range(100_000));
  });

  test("randn is standard normal, and repeats for a seed", async () => {
    const draw = (seed, on = device) => Tensor.randn([200_000], { seed, device: on }).toArray();
    const values = await draw(1);
    const moment = (power) => values.reduce((sum, value) => sum + value ** power, 0) / values.length;
    expect(moment(1)).toBeCloseTo(0, 1.7);
    expect(moment(2)).toBeCloseTo(1, 1.5);
    expect(moment(4)).toBeCloseTo(3, 0.7);
    expectSameBytes(await draw(1), values);
    expect((await draw(2)).filter((value, i) => value === values[i]).length).toBeLessThan(5);
    expect((await draw(1, "cpu")).every((value, i) => Math.abs(value - values[i]) < 1e-4)).toBe(true);
  });

  test("console.log shows the type and the first values", () => {
    const x = Tensor.from(
      [
        [1, 2.5],
        [-3, 4],
      ],
      { dtype: "float16", device },
    );
    expect(inspect(x)).toBe(`Tensor(float16 [2, 2] on ${device})\n[[  1, 2.5],\n [ -3,   4]]`);
    expect(inspect(Tensor.from(range(1000), { device }))).toMatch(/\[0, 1, 2, 3, 4, 5, 6, 7, \.\.\.\]$/);
    expect(inspect(Tensor.from([true], { device }))).toMatch(/\[true\]$/);
    x.dispose();
    expect(inspect(x)).toMatch(/<disposed>$/);
  });
});

describeGpu("between devices", () => {
  test.each([
    ["cpu", "cuda"],
    ["cuda", "cpu"],
  ])("from %s to %s, with strides and a cast on either side", async (from, to) => {
    const source = Tensor.from(range(6), { shape: [2, 3], device: from }).transpose();
    expect(await valuesOf(source.to({ device: to, dtype: "int16" }))).toEqual([0, 3, 1, 4, 2, 5]);
    const target = Tensor.zeros([2, 3], { device: to, dtype: "float64" });
    target.transpose().copyFrom(source);
    expect(await valuesOf(target)).toEqual([0, 1, 2, 3, 4, 5]);
    expectSameBytes(await Tensor.from(range(3e6), { device: from }).to(to).toArray(), range(3e6));
  });

  test("strided copies reach past 2^32 elements", async () => {
    using x = Tensor.zeros([3, 2 ** 31 + 1], { dtype: "uint8" });
    using part = x.slice(1, 1);
    part.fill(5).select(0, 2).slice(0, -1).fill(9);
    using copy = part.contiguous();
    expect(await valuesOf(copy.slice(1, -2))).toEqual([5, 5, 5, 5, 5, 9]);
  });
});
