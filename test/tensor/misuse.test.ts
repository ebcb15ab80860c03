// What plain JavaScript can do with a tensor, or with an array that is being read into.
import assert from "node:assert";
import fc from "fast-check";
import { Tensor } from "node-kernels";
import { describe, expect, test } from "vitest";
import { expectFailure, expectSameBytes, range, valuesOf } from "../support/expect.js";
import { describeEachDevice } from "../support/gpu.js";

describe("a tensor is opaque", () => {
  const [a, b] = [Tensor.from([1, 2]), Tensor.from([3, 4])];

  test("deep comparisons of two tensors fail", () => {
    for (const compare of [
      assert.deepStrictEqual,
      assert.deepEqual,
      (x, y) => expect(x).toEqual(y),
      (x, y) => expect(x).toStrictEqual(y),
      (x, y) => expect(x).to.deep.equal(y),
      (x, y) => expect({ nested: [x] }).toMatchObject({ nested: [y] }),
    ]) {
      expect(() => compare(a, b)).toThrow(expect.objectContaining({ name: "AssertionError" }));
      compare(a, a);
    }
    expect(() => assert.deepStrictEqual(a, b)).toThrow(/toArray/);
  });

  test("a tensor differs from a disposed one whose memory it took over", () => {
    const old = Tensor.from([1, 2]);
    old.dispose();
    expect(Tensor.from([3, 4])).not.toEqual(old);
  });

  test("JSON and structured cloning say what to do", async () => {
    await expectFailure(() => JSON.stringify({ a }), "INVALID_ARGUMENT", /toArray/);
    expect(() => structuredClone({ a })).toThrow(/toArray/);
  });

  test("JavaScript's operators refuse it, but it still makes a string", async () => {
    await expectFailure(() => Tensor.from(3) > 2, "INVALID_ARGUMENT", /item\(\)/);
    expect("" + a).toBe(a.toString());
  });

  test("its only methods are the documented ones", () => {
    const methodsOf = (object) =>
      Object.entries(Object.getOwnPropertyDescriptors(object))
        .flatMap(([name, { value }]) => (typeof value === "function" ? name : []))
        .sort()
        .join(" ");
    expect(methodsOf(Tensor)).toBe("empty from fromBytes fromDLPack fromShared randn zeros");
    expect(methodsOf(Tensor.prototype)).toBe(
      "bitcast clone constructor contiguous copyFrom dispose expand fill item permute readInto reshape select share slice squeeze to " +
        "toArray toDLPack toJSON toList toString transpose unsqueeze",
    );
  });
});

test.for([
  [(x) => x.to("cpu", "int32"), /to\(\{ device, dtype \}\)/],
  [(x) => x.transpose(2, 0, 1), /permute/],
  [(x) => x.squeeze(0, 1), /one dimension/],
  [(x) => x.fill(1, 0, 2), /slice/],
])("arguments that another library's method takes are refused, not ignored: %#", ([call, message]) =>
  expectFailure(() => call(Tensor.zeros([1, 1, 4])), "INVALID_ARGUMENT", message),
);

test("fill and to work as the callback of an array's method", async () => {
  const x = Tensor.zeros([2]);
  Float32Array.of(1, 2).forEach(x.fill.bind(x));
  const [cast] = ["int32"].map(x.to.bind(x));
  expect(await cast.toArray()).toEqual(Int32Array.of(2, 2));
});

describe("data of mixed types", () => {
  test.each([
    [[true, 0.5, 3]],
    [[[false], [2n]]],
    [[1, 2n ** 40n + 1n]],
    [[Float32Array.of(1), Int32Array.of(2 ** 24 + 1)]],
  ])("%o is refused", (data) =>
    expectFailure(() => Tensor.from(data), "INVALID_ARGUMENT", /mixes types.*dtype/),
  );

  test("is taken with a dtype", async () => {
    expect(await valuesOf(Tensor.from([true, 0.5, 3], { dtype: "float32" }))).toEqual([1, 0.5, 3]);
  });

  test("is either refused or kept exactly", async () => {
    const value = fc.oneof(fc.boolean(), fc.nat(2), fc.float(), fc.bigInt(-(2n ** 40n), 2n ** 40n));
    const check = async (data) => {
      let tensor;
      try {
        tensor = Tensor.from(data, { device: "cpu" });
      } catch (error) {
        return void expect(error.code).toBe("INVALID_ARGUMENT");
      }
      const plain = (values) => values.map((each) => Number(each) + 0);
      expect(plain(await valuesOf(tensor))).toEqual(plain(data));
    };
    await fc.assert(fc.asyncProperty(fc.array(value, { maxLength: 3 }), check), { seed: 3, numRuns: 300 });
  });
});

describeEachDevice("readInto", (device) => {
  test.each(["float64", "float32", "bfloat16", "int8", "int32", "int64", "uint64", "uint8", "bool"])(
    "converts %s for a Uint8ClampedArray as JavaScript does",
    async (dtype) => {
      const values = Float64Array.of(300, -5, 0.5, 1.5, 2.5000000001, 254.6, 1e12, NaN, Infinity);
      const x = Tensor.from(values, { dtype, device });
      const expected = Uint8ClampedArray.from(await valuesOf(x), Number);
      expect(await x.readInto(new Uint8ClampedArray(values.length))).toEqual(expected);
    },
  );

  test("clamps a large tensor", async () => {
    const read = Tensor.from(range(600_001), { device }).readInto(new Uint8ClampedArray(600_001));
    expectSameBytes(await read, new Uint8ClampedArray(range(600_001)));
  });

  const LARGE = 5_000_003;

  test("gives the values as they were at the call, when it takes several turns", async () => {
    const values = new Int32Array(LARGE).map((_, i) => i);
    for (const turns of [0, 1, 1000]) {
      const x = Tensor.from(values, { device });
      const read = x.readInto(new Int32Array(LARGE + 1).subarray(1));
      for (let turn = 0; turn < turns; turn++) await new Promise(setImmediate);
      x.fill(7).dispose();
      expectSameBytes(await read, values);
    }
  });

  test.each([
    ["transferred", Float32Array, (buffer) => structuredClone(buffer, { transfer: [buffer] })],
    ["shrunk", Float32Array, (buffer) => buffer.resize(8)],
    ["shrunk", Uint8ClampedArray, (buffer) => buffer.resize(8)],
  ])("fails if the target is %s in mid-read", async (_, Type, disturb) => {
    for (const thenWrite of [false, true]) {
      using x = Tensor.zeros([LARGE], { device });
      const bytes = LARGE * Type.BYTES_PER_ELEMENT;
      const buffer = new ArrayBuffer(bytes, { maxByteLength: bytes });
      const read = x.readInto(new Type(buffer));
      disturb(buffer);
      if (thenWrite) x.fill(1);
      await expectFailure(read, "INVALID_ARGUMENT", /transferred or resized/);
    }
  });

  test("an array that misstates its length is refused", async () => {
    const short = Object.defineProperty(new Float32Array(1), "length", { value: 1000 });
    const x = Tensor.zeros([1000], { device });
    await expectFailure(x.readInto(short), "INVALID_ARGUMENT");
    await expectFailure(() => x.copyFrom(short), "INVALID_ARGUMENT");
  });
});
