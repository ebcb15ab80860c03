// The ops on a model's KV cache, against the public ops.
import fc from "fast-check";
import { scope, Tensor } from "node-kernels";
import { attention, cos, mul, rmsNorm, rope, sin } from "node-kernels/ops";
import { expect, test } from "vitest";
import { attendPages, pageRowLength, writeCache } from "../../lib/ops/attention/pages.js";
import { reachOf } from "../../lib/ops/attention/options.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { DTYPES, floatsOf, largestGap } from "./scenario.js";

const [PAGES, PAGE_SIZE, ROPE_SCALE, EPSILON] = [3, 8, 1.25, 1e-3];
/** The third token is padding. */
const [POSITIONS, CACHE_ROWS] = [
  [0, 7, 0, 100_000],
  [9, 23, -1, 0],
];

describeEachDevice("writing the KV cache", (device) => {
  const cases = fc.record({
    size: fc.constantFrom(8, 24, 40, 64, 96, 128, 256),
    rotated: fc.constantFrom(0, 0.25, 0.5, 1, 1),
    heads: fc.constantFrom(0, 1, 6, 32),
    kvHeads: fc.constantFrom(1, 3),
    hasNorms: fc.boolean(),
    dtype: fc.constantFrom(...(device === "cpu" ? ["float32"] : DTYPES)),
  });
  const check = ({ size, rotated, heads, kvHeads, hasNorms, dtype }) =>
    scope(async () => {
      const fused = Tensor.randn([4, heads + 2 * kvHeads, 2 * size], { dtype, device, seed: 1 }).slice(
        2,
        size,
      );
      const [q, k, v] = [fused.slice(1, 0, heads), fused.slice(1, heads, -kvHeads), fused.slice(1, -kvHeads)];
      const norms = [2, 3].map((seed) => (hasNorms ? Tensor.randn([size], { device, seed }) : undefined));
      const pairs = (size * rotated) / 2;
      const values = new Float32Array(pairs).map((_, i) => 1e4 ** (-i / pairs));
      const frequencies = pairs ? Tensor.from(values, { device }) : undefined;
      const [positions, rows] = [POSITIONS, CACHE_ROWS].map((list) =>
        Tensor.from(Int32Array.from(list), { device }),
      );
      const pages = Tensor.zeros([PAGES, 2, kvHeads, PAGE_SIZE, size], { dtype, device });
      const queries = Tensor.empty(q.shape, { dtype, device }).fill(NaN);
      const [target, source] = heads ? [queries, q] : [];
      writeCache(target, pages, rows, source, k, v, ...norms, EPSILON, frequencies, positions, ROPE_SCALE);

      const [exactQueries, exactKeys] = [q, k].map((x, index) => {
        x = x.to("float32").contiguous();
        if (hasNorms) x = rmsNorm(x, { weight: norms[index], eps: EPSILON });
        if (!frequencies) return x;
        const angles = mul(positions.reshape([-1, 1, 1]), frequencies);
        return rope(x, mul(cos(angles), ROPE_SCALE), mul(sin(angles), ROPE_SCALE));
      });
      const exactPages = Tensor.zeros(pages.shape, { device });
      CACHE_ROWS.forEach((row, token) => {
        if (row < 0) return exactQueries.select(0, token).fill(0);
        const place = exactPages.select(0, Math.floor(row / PAGE_SIZE)).select(2, row % PAGE_SIZE);
        [exactKeys, v].forEach((x, half) => place.select(0, half).copyFrom(x.select(0, token).to("float32")));
      });
      const results = await Promise.all([queries, exactQueries, pages, exactPages].map(floatsOf));
      const halfUnitAtEight = { float32: 1e-5, float16: 2 ** -8, bfloat16: 2 ** -5 }[dtype];
      expect(largestGap(results[0], results[1])).toBeLessThanOrEqual(halfUnitAtEight);
      expect(largestGap(results[2], results[3])).toBeLessThanOrEqual(halfUnitAtEight);
    });

  test("gives what a norm and a rotation give, and leaves out padding", () =>
    fc.assert(fc.asyncProperty(cases, check), { seed: 1, numRuns: 40, unbiased: true, endOnFailure: true }));
});

/** The values that 8-bit rows stand for, by the definition of the format. */
function expand(bytes: Uint8Array, size: number): Float32Array {
  const [pitch, group] = [size + 8, size <= 64 ? 16 : size <= 128 ? 32 : 64];
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  const widen = (bits: number) => new Float32Array(Uint32Array.of(bits << 16).buffer)[0];
  const values = new Float32Array((bytes.length / pitch) * size);
  for (let row = 0, at = 0; row < bytes.length; row += pitch) {
    for (let first = 0; first < size; first += group) {
      const scale = widen(view.getUint16(row + size + (2 * first) / group, true));
      for (let i = first; i < Math.min(first + group, size); i++)
        values[at++] = (bytes[row + i] - 128) * scale;
    }
  }
  return values;
}

describeEachDevice("attention over a model's pages", (device) => {
  const onGpu = device !== "cpu";
  const int32 = (values: number[] | number[][]) => Tensor.from(values, { dtype: "int32", device });
  const onCpu = (values: number[] | number[][]) => Tensor.from(values, { dtype: "int32", device: "cpu" });
  const dtypes = onGpu ? DTYPES : ["float32"];
  const cases = fc.record({
    size: fc.constantFrom(8, 40, 64, 96, 128, 200, 256),
    group: fc.constantFrom(1, 3, 8),
    lengths: fc.array(
      fc.tuple(
        fc.constantFrom(0, 1, 1, 1, 4, 70, onGpu ? 150 : 9),
        fc.constantFrom(0, 31, 64, onGpu ? 700 : 130),
      ),
      { minLength: 1, maxLength: 5 },
    ),
    window: fc.constantFrom(undefined, undefined, 20, 100),
    causal: fc.constantFrom(true, true, true, false),
    isInt8: fc.constantFrom(true, true, false),
    dtype: fc.constantFrom(...dtypes),
  });
  const check = ({ size, group, lengths, window, causal, isInt8, dtype }) =>
    scope(async () => {
      const totals = lengths.map(([queries, before]) => queries + before);
      const width = Math.ceil((Math.max(...totals) + 1) / 64);
      const table = totals.map((_, i) =>
        Array.from({ length: width }, (_, page) => page * totals.length + i),
      );
      const places = totals.flatMap((length, i) =>
        Array.from({ length }, (_, at) => table[i][at >> 6] * 64 + (at % 64)),
      );
      const rows = int32([...places, -1]);
      const [k, v] = [1, 2].map((seed) => Tensor.randn([rows.numel, 2, size], { dtype, device, seed }));
      const shape = [width * totals.length, 2, 2, 64];
      const [plain, packed] = [dtype, "uint8"].map((dtype) => {
        const pages = Tensor.empty([...shape, pageRowLength(size, dtype)], { dtype, device });
        // Two such bytes are a scale of NaN.
        pages.fill(dtype === "uint8" ? 255 : NaN);
        writeCache(null, pages, rows, null, k, v, null, null, 0, null, rows, 1);
        return pages;
      });
      const [exact, expanded] = [await floatsOf(plain), expand(await packed.toArray(), size)];
      expect(expanded.every((value, i) => Number.isNaN(value) === Number.isNaN(exact[i]))).toBe(true);
      const written = (values: Float32Array) => values.map((value) => value || 0);
      expect(largestGap(written(expanded), written(exact)), "half a step").toBeLessThan(6 / 252);

      const offsets = lengths.reduce((starts, [queries]) => [...starts, starts.at(-1) + queries], [0]);
      const q = Tensor.randn([offsets.at(-1) + 3, 2 * group, size], { dtype, device, seed: 3 });
      const [qOffsets, kvLengths, pageTable] = [offsets, totals, table].map(int32);
      const reference = Tensor.from(isInt8 ? expanded : exact, { shape: plain.shape, device: "cpu" });
      const [keys, values] = [0, 1].map((half) => reference.select(1, half).transpose(1, 2));
      const expected = Tensor.from(await floatsOf(q), { shape: q.shape, device: "cpu" });
      const indices = { qOffsets: onCpu(offsets), kvLengths: onCpu(totals), pageTable: onCpu(table) };
      attention(expected, keys, values, { causal, window, ...indices, out: expected });
      attendPages(
        q,
        q,
        isInt8 ? packed : plain,
        qOffsets,
        kvLengths,
        pageTable,
        size ** -0.5,
        ...reachOf({ causal, window }),
      );
      const bound = { float32: 1e-5, float16: 2 ** -8, bfloat16: 2 ** -5 }[dtype];
      expect(largestGap(await floatsOf(q), await floatsOf(expected))).toBeLessThan(bound);
    });

  test(
    "matches the CPU's attention in float32, whatever the unused rows hold",
    () =>
      fc.assert(fc.asyncProperty(cases, check), {
        seed: 1,
        numRuns: onGpu ? 60 : 25,
        unbiased: true,
        endOnFailure: true,
      }),
    120_000,
  );

  test.each([NaN, Infinity])("an 8-bit row keeps %d from turning into a number", (value) =>
    scope(async () => {
      const heads = Tensor.from([[[1, 2, value, 4, 5, 6, 7, 8]]], { dtype: dtypes[0], device });
      const pages = Tensor.zeros([1, 2, 1, 64, 16], { dtype: "uint8", device });
      writeCache(null, pages, int32([0]), null, heads, heads, null, null, 0, null, int32([0]), 1);
      expect(Number.isFinite(expand(await pages.toArray(), 8)[2])).toBe(false);
    }),
  );
});

describeGpu("a prompt over a model's pages", () => {
  test("does not fault where the cache starts a mapping of its own", () =>
    scope(async () => {
      const dtype = DTYPES[0];
      const indices = [[0, 70], [70], [[1, 0]]].map((values) => Tensor.from(values, { dtype: "int32" }));
      for (const count of [300, 700, 1100]) {
        const pages = Tensor.empty([count, 2, 4, 64, 128], { dtype });
        pages.slice(0, 0, 2).fill(1);
        const q = Tensor.randn([70, 16, 128], { dtype });
        attendPages(q, q, pages, ...indices, 0.1, ...reachOf({ causal: true }));
        expect((await floatsOf(q)).every((value) => Math.abs(value - 1) < 0.01)).toBe(true);
      }
    }));
});
