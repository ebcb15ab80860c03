/** Lays random sequences out as a scenario asks, runs attention on them, and compares with the reference. */
import { devices, getKernel, scope, Tensor, type AttentionOptions, type DType } from "node-kernels";
import { stack } from "node-kernels/ops";
import { expect } from "vitest";
import { hasGpu } from "../support/gpu.js";
import { attendRow, roundTo, type Precision } from "./reference.js";

export interface Scenario extends Pick<
  AttentionOptions,
  "causal" | "scale" | "softCap" | "path" | "blockSize"
> {
  /** Queries and keys of each sequence. */
  lengths: [number, number][];
  heads: number;
  kvHeads: number;
  size: number;
  dtype?: Precision;
  window?: [number, number];
  packQueries?: boolean;
  /** With "batch", all sequences have as many keys. The others have NaN in every unused slot. */
  keys?: "batch" | "cache" | "packed" | "paged";
  pageSize?: number;
  /** Whether each page holds its keys and then its values, in one tensor. */
  joinsPages?: boolean;
  /** The share of blocks that a random block mask keeps. */
  density?: number;
  /** Which of [batch, heads, queries, keys] a random bias, and a random per-token mask, vary along. */
  bias?: boolean[];
  mask?: boolean[];
  /** Multiplies the queries. */
  gain?: number;
  seed?: number;
}

const isTuring =
  devices()[0]?.computeCapability[0] === 7 || /75$/.test(process.env.NODE_KERNELS_FLAVOUR ?? "");

/** What the code under test has, the usual one first. */
export const DTYPES: Precision[] = isTuring ? ["float16"] : ["bfloat16", "float16"];
if (!hasGpu) DTYPES.push("float32");

/** Multiply-adds that the reference may spend on a scenario. Beyond that, it checks a sample of the rows. */
const REFERENCE_BUDGET = hasGpu ? 6e6 : 1e6;

export function seededRandom(seed: number): () => number {
  let state = (seed * 2654435761) >>> 0;
  return () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

export const int32 = (values: number[] | number[][]) => Tensor.from(values, { dtype: "int32" });
const offsetsOf = (lengths: number[]) => lengths.reduce((starts, n) => [...starts, starts.at(-1)! + n], [0]);
const poisoned = (shape: readonly number[], dtype: Precision | "float32") =>
  Tensor.empty(shape, { dtype }).fill(NaN);

/** Copies the used rows of `[batch, rows, heads, size]` end to end, with `spare` rows of NaN after them. */
function pack(source: Tensor, lengths: number[], spare: number): Tensor {
  const starts = offsetsOf(lengths);
  const packed = poisoned([starts.at(-1)! + spare, ...source.shape.slice(2)], source.dtype as Precision);
  lengths.forEach((n, i) =>
    packed.slice(0, starts[i], starts[i + 1]).copyFrom(source.select(0, i).slice(0, 0, n)),
  );
  return packed;
}

function layOutKeys(scenario: Scenario, k: Tensor, v: Tensor): [Tensor, Tensor, AttentionOptions] {
  const { keys = "batch", pageSize = 16, kvHeads, size } = scenario;
  const lengths = scenario.lengths.map(([, n]) => n);
  if (keys === "batch") return [k, v, {}];
  if (keys === "packed")
    return [pack(k, lengths, 3), pack(v, lengths, 3), { kvOffsets: int32(offsetsOf(lengths)) }];
  for (const cache of [k, v]) lengths.forEach((n, i) => cache.select(0, i).slice(0, n).fill(NaN));
  if (keys === "cache") return [k, v, { kvLengths: int32(lengths) }];

  // Page p of sequence i is page p * batch + i of the pool. Entries past a sequence's end are not pages at all.
  const [batch, pages] = [lengths.length, k.shape[1] / pageSize];
  const pool = (cache: Tensor) =>
    cache
      .reshape([batch, pages, pageSize, kvHeads, size])
      .transpose(0, 1)
      .reshape([-1, pageSize, kvHeads, size]);
  const table = lengths.map((n, i) =>
    Array.from({ length: pages }, (_, p) => (p * pageSize < n ? p * batch + i : -7)),
  );
  const joined = scenario.joinsPages && stack([pool(k), pool(v)], 1);
  const [keyPages, valuePages] = joined ? [joined.select(1, 0), joined.select(1, 1)] : [pool(k), pool(v)];
  return [keyPages, valuePages, { kvLengths: int32(lengths), pageTable: int32(table) }];
}

/** A random table as a transposed view, and a way to look a score's entry up in it. */
async function randomTable(varies: boolean[], sizes: number[], dtype: DType, draw: () => number) {
  const shape = sizes.map((size, dim) => (varies[dim] ? Math.max(size, 1) : 1));
  const data = new Float32Array(shape.reduce((a, b) => a * b)).map(draw);
  const tensor = Tensor.from(data, { shape: [shape[0], shape[1], shape[3], shape[2]], dtype }).transpose();
  const values = await tensor.toArray();
  const at = (...index: number[]) =>
    Number(values[index.reduce((flat, i, dim) => flat * shape[dim] + (varies[dim] ? i : 0), 0)]);
  return { tensor, at };
}

/** The largest difference, which is NaN if any is. */
export function largestGap(a: ArrayLike<number>, b: ArrayLike<number>): number {
  let gap = 0;
  for (let i = 0; i < a.length; i++) gap = Math.max(gap, Math.abs(a[i] - b[i]));
  return gap;
}

export const floatsOf = (tensor: Tensor) => tensor.toArray() as Promise<Float32Array>;

/** Checks the output, the log-sum-exp and that a second run gives the same bits. Gives the output. */
export function checkScenario(scenario: Scenario): Promise<Float32Array> {
  return scope(async () => {
    const { lengths, heads, kvHeads, size, dtype = DTYPES[0], packQueries, seed = 1, gain = 1 } = scenario;
    const { causal, window, softCap = 0, path, blockSize = 128, density } = scenario;
    const random = seededRandom(seed);
    const batch = lengths.length;
    const queries = lengths.map(([n]) => n);
    const qRows = Math.max(...queries);
    const granule = scenario.keys === "paged" ? (scenario.pageSize ?? 16) : 1;
    const spare = (scenario.keys ?? "batch") === "batch" ? 0 : 1;
    const kvRows = Math.ceil((Math.max(...lengths.map(([, n]) => n)) + spare) / granule) * granule;

    // q is a view with a gap between rows, and v has heads outermost.
    const q = Tensor.randn([batch, qRows, heads + 1, size], { dtype, seed: 3 * seed }).slice(2, 1);
    if (gain !== 1) q.copyFrom((await floatsOf(q)).map((value) => value * gain));
    const k = Tensor.randn([batch, kvRows, kvHeads, size], { dtype, seed: 3 * seed + 1 });
    const v = Tensor.randn([batch, kvHeads, kvRows, size], { dtype, seed: 3 * seed + 2 }).transpose(1, 2);
    const [qData, kData, vData] = await Promise.all([q, k, v].map(floatsOf));

    const [qBlocks, kvBlocks] = [qRows, kvRows].map((rows) => Math.ceil(rows / blockSize));
    const mask = Uint8Array.from(
      { length: batch * heads * qBlocks * kvBlocks },
      () => +(random() < (density ?? 1)),
    );
    const [keys, values, keyOptions] = layOutKeys(scenario, k, v);
    const options: AttentionOptions = { causal, window, softCap, path, scale: scenario.scale, ...keyOptions };
    if (packQueries) options.qOffsets = int32(offsetsOf(queries));
    if (density !== undefined) {
      options.blockMask = Tensor.from(mask, { shape: [batch, heads, qBlocks, kvBlocks], dtype: "bool" });
      options.blockSize = blockSize;
    }

    const sizes = [batch, heads, qRows, kvRows];
    const drawBias = () => (random() < 0.1 ? -Infinity : 6 * random() - 4);
    const bias =
      scenario.bias && (await randomTable(scenario.bias, sizes, seed % 2 ? dtype : "float32", drawBias));
    const visible =
      scenario.mask && (await randomTable(scenario.mask, sizes, "bool", () => +(random() < 0.7)));
    Object.assign(options, { bias: bias?.tensor, mask: visible?.tensor });

    const attention = await getKernel("builtin:attention");
    const input = packQueries ? pack(q, queries, 0) : q;
    const [out, totals] = attention.run(input, keys, values, {
      ...options,
      out: poisoned(input.shape, dtype),
      logSumExp: poisoned(packQueries ? [heads, input.shape[0]] : [batch, heads, qRows], "float32"),
    });
    const [outData, totalsData] = await Promise.all([out, totals].map(floatsOf));
    expect(largestGap(outData, await floatsOf(attention.run(input, keys, values, options))), "rerun").toBe(0);
    expect(totalsData.includes(NaN), "NaN in the log-sum-exp").toBe(false);

    const starts = offsetsOf(queries);
    const tokens = starts.at(-1)!;
    const rowAt = (data: Float32Array, index: number) => data.subarray(index * size, (index + 1) * size);
    const samples = Math.min(
      tokens * heads,
      Math.max(24, Math.floor(REFERENCE_BUDGET / ((kvRows + 8) * size))),
    );
    let [error, plainError] = [0, 0];
    for (let sample = 0; sample < samples; sample++) {
      const ends = [0, tokens * heads - 1];
      const index =
        samples === tokens * heads ? sample : (ends[sample] ?? Math.floor(random() * tokens * heads));
      const [token, head] = [Math.floor(index / heads), index % heads];
      const sequence = starts.findLastIndex((start) => start <= token);
      const position = token - starts[sequence];
      const [qLength, kvLength] = lengths[sequence];
      const [before, after] = window ?? [Infinity, Infinity];
      const maskRow = ((sequence * heads + head) * qBlocks + Math.floor(position / blockSize)) * kvBlocks;
      const seen: number[] = [];
      const biases: number[] = [];
      for (let key = 0; key < kvLength; key++) {
        const ahead = key - (position + kvLength - qLength);
        if (ahead < -before || ahead > (causal ? 0 : after) || !mask[maskRow + Math.floor(key / blockSize)])
          continue;
        const added = bias?.at(sequence, head, position, key) ?? 0;
        if (added === -Infinity || visible?.at(sequence, head, position, key) === 0) continue;
        seen.push((sequence * kvRows + key) * kvHeads + Math.floor(head / (heads / kvHeads)));
        biases.push(added);
      }
      const row = {
        query: rowAt(qData, (sequence * qRows + position) * heads + head),
        keys: seen.map((at) => rowAt(kData, at)),
        values: seen.map((at) => rowAt(vData, at)),
        scale: scenario.scale ?? size ** -0.5,
        softCap,
        biases,
      };
      const exact = attendRow(row);
      error = Math.max(error, largestGap(rowAt(outData, index), exact.out));
      plainError = Math.max(plainError, largestGap(attendRow(row, (x) => roundTo(dtype, x)).out, exact.out));

      const total =
        totalsData[packQueries ? head * tokens + token : (sequence * heads + head) * qRows + position];
      if (seen.length === 0)
        expect([total, largestGap(rowAt(outData, index), exact.out)]).toEqual([-Infinity, 0]);
      else
        expect(Math.abs(total - exact.logSumExp), "log-sum-exp").toBeLessThan(
          1e-4 * gain + softCap / 2 ** 10,
        );
    }
    // The second term is float32's share, for when rounding to 16 bits happens to cost nothing.
    const share = dtype === "float32" ? 1e-5 * gain : 1e-6;
    expect(error, "error beside twice a plain implementation's").toBeLessThanOrEqual(2 * plainError + share);
    return outData;
  });
}

/** Checks both paths, and that they agree on every element, since the reference may see only a sample. */
export async function checkBothPaths(scenario: Scenario): Promise<void> {
  const auto = await checkScenario(scenario);
  // The CPU has one path, and so does a call with a bias or a mask.
  if (!hasGpu || scenario.bias || scenario.mask) return;
  const portable = await checkScenario({ ...scenario, path: "portable" });
  const twoUnitsAtEight = (scenario.dtype ?? DTYPES[0]) === "float16" ? 2 ** -7 : 2 ** -4;
  expect(largestGap(auto, portable), "gap between the paths").toBeLessThanOrEqual(twoUnitsAtEight);
}
