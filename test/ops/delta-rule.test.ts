// The DeltaNet op against the definition in float64. test/llm/families.test.ts compares whole layers with transformers.
import { scope, Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { deltaRule } from "../../lib/ops/delta/delta-rule.js";
import { DTYPES, floatsOf } from "../attention/scenario.js";
import { mean } from "../llm/cases.js";
import { describeEachDevice } from "../support/gpu.js";

const EPSILON = 1e-6;
const sigmoid = (x: number) => 1 / (1 + Math.exp(-x));
const silu = (x: number) => x * sigmoid(x);
const dot = (a, b) => {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sum;
};
const withLength = (x: Float64Array, length: number) => {
  const factor = length / Math.sqrt(dot(x, x) + 1e-6);
  return x.map((value) => value * factor);
};

/** One sequence: gives each token's output for its row of the fused projection. */
function* reference({ keyHeads, valueHeads, keySize, valueSize, taps }, constants, rows: Float32Array[]) {
  const [filters, stepBias, logRate, norm] = constants;
  const width = valueHeads * valueSize;
  const channels = 2 * keyHeads * keySize + width;
  const state = Array.from({ length: width }, () => new Float64Array(keySize));
  for (const [token, row] of rows.entries()) {
    const mixed = new Float64Array(channels).map((sum, channel) => {
      for (let tap = 0; tap < taps; tap++)
        sum += filters[channel * taps + tap] * (rows[token + tap + 1 - taps]?.[channel] ?? 0);
      return silu(sum);
    });
    const out = new Float64Array(width);
    for (let head = 0; head < valueHeads; head++) {
      const keyHead = Math.floor((head * keyHeads) / valueHeads);
      const part = (index: number) => mixed.subarray(index * keySize, (index + 1) * keySize);
      const [q, k] = [withLength(part(keyHead), keySize ** -0.5), withLength(part(keyHeads + keyHead), 1)];
      const beta = sigmoid(row[channels + width + head]);
      const step = row[channels + width + valueHeads + head] + stepBias[head];
      const decay = Math.exp(-Math.exp(logRate[head]) * Math.log1p(Math.exp(step)));
      const own = new Float64Array(valueSize).map((_, column) => {
        const at = head * valueSize + column;
        const change = beta * (mixed[channels - width + at] - decay * dot(state[at], k));
        for (let i = 0; i < keySize; i++) state[at][i] = decay * state[at][i] + change * k[i];
        return dot(state[at], q);
      });
      const scale = (dot(own, own) / valueSize + EPSILON) ** -0.5;
      const gates = row.subarray(channels + head * valueSize);
      out.set(
        own.map((value, i) => value * scale * norm[i] * silu(gates[i])),
        head * valueSize,
      );
    }
    yield out;
  }
}

const WIDE = { keySize: 128, valueSize: 128, taps: 4 };
const many = (rows: (sequence: number) => number) => Array.from({ length: 36 }, (_, index) => rows(index));
/** Each step gives the rows of every sequence. */
const CASES = [
  {
    name: "one sequence",
    ...WIDE,
    keyHeads: 2,
    valueHeads: 4,
    steps: [[330], [1], [2], [16], [17], [64], [1]],
  },
  {
    name: "padded short steps",
    ...WIDE,
    keyHeads: 4,
    valueHeads: 4,
    padding: 30,
    steps: [[1], [2], [5], [1]],
  },
  {
    name: "a ragged batch",
    ...{ ...WIDE, keyHeads: 2, valueHeads: 12, padding: 5 },
    steps: [
      [1, 65, 0, 16, 17, 18, 19, 20],
      [20, 1, 3, 0, 2, 17, 17, 30],
      [1, 1, 1, 1, 1, 1, 1, 1],
    ],
  },
  {
    name: "more sequences than a warp has lanes",
    ...{ ...WIDE, keyHeads: 1, valueHeads: 4 },
    steps: [many((index) => (index % 17 ? 1 : 70)), many((index) => (index === 35 ? 20 : 1))],
  },
  {
    name: "awkward sizes",
    ...{ keyHeads: 2, valueHeads: 6, keySize: 21, valueSize: 10, taps: 3, padding: 2 },
    steps: [
      [1, 30, 0],
      [20, 1, 2],
    ],
  },
];

describeEachDevice("the gated delta rule", (device) => {
  const dtypes = device === "cpu" ? ["float32"] : DTYPES;
  const cases = CASES.flatMap((entry) => dtypes.map((dtype) => ({ padding: 0, ...entry, dtype })));
  test.each(cases)("$name in $dtype, in slots that held NaN", ({ steps, padding, dtype, ...shape }) =>
    scope(async () => {
      const { keyHeads, valueHeads, keySize, valueSize, taps } = shape;
      const width = valueHeads * valueSize;
      const channels = 2 * keyHeads * keySize + width;
      const ends = [0, channels, channels + width, channels + width + valueHeads];
      const columns = channels + width + 2 * valueHeads;
      let seed = 1;
      const randn = (shape: number[], dtype = "float32") =>
        Tensor.randn(shape, { dtype, device, seed: seed++ });
      const int32 = (values: number[]) => Tensor.from(Int32Array.from(values), { device });
      // Some heads forget within a few tokens, and others remember hundreds.
      const logRate = Tensor.from(
        new Float32Array(valueHeads).map((_, head) => -2 * (head % 4)),
        { device },
      );
      const constants = [randn([channels, 1, taps]), randn([valueHeads]), logRate, randn([valueSize])];
      const sequences = steps[0].map(() => ({ rows: [], results: [] }));
      const slotSize = channels * taps + width * keySize;
      const memory = Tensor.empty([sequences.length + 1, slotSize], { device }).fill(NaN);
      const slots = int32(sequences.map((_, index) => sequences.length - index));

      for (const counts of steps) {
        const offsets = counts.reduce((starts, count) => [...starts, starts.at(-1) + count], [0]);
        const fused = randn([offsets.at(-1) + padding, columns], dtype);
        fused.slice(0, offsets.at(-1)).fill(NaN);
        const out = Tensor.empty([fused.shape[0], width], { dtype, device }).fill(NaN);
        const inputs = ends.map((start, index) => fused.slice(1, start, ends[index + 1]));
        const lengths = int32(counts.map((count, index) => sequences[index].rows.length + count));
        const sizes = [keyHeads, keySize, EPSILON, Math.max(...counts) + padding];
        deltaRule(out, memory, ...inputs, ...constants, int32(offsets), lengths, slots, ...sizes);
        const [given, results] = await Promise.all([fused, out].map(floatsOf));
        sequences.forEach((sequence, index) => {
          for (let row = offsets[index]; row < offsets[index + 1]; row++) {
            sequence.rows.push(given.subarray(row * columns, (row + 1) * columns));
            sequence.results.push(results.subarray(row * width, (row + 1) * width));
          }
        });
      }

      const values = await Promise.all(constants.map(floatsOf));
      const exact = sequences.flatMap(({ rows }) => [...reference(shape, values, rows)]);
      // A token's terms can nearly cancel, so its error is measured against the typical length of an output.
      const typical = mean(exact.map((row) => Math.hypot(...row)));
      const errors = sequences
        .flatMap(({ results }) => results)
        .map((result, token) => Math.hypot(...exact[token].map((value, i) => value - result[i])) / typical);
      expect(Math.max(...errors)).toBeLessThan({ float32: 1e-4, float16: 5e-3, bfloat16: 4e-2 }[dtype]);
      expect((await floatsOf(memory.select(0, 0))).every(Number.isNaN), "an unused slot").toBe(true);
    }),
  );
});
