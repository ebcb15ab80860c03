import fc from "fast-check";
import { captureGraph, getKernel, scope, Tensor } from "node-kernels";
import { describe, expect, test } from "vitest";
import { hasGpu } from "../support/gpu.js";
import { DTYPES, floatsOf, largestGap, seededRandom } from "./scenario.js";

const BLOCK = 128;

function expectedRow(scores: number[], row: number, options): number[] {
  const { qLength, kvLength, causal, sink, local, top, threshold } = options;
  const [first, last] = [row * BLOCK, Math.min((row + 1) * BLOCK, qLength) - 1].map((query) =>
    Math.floor((query + kvLength - qLength) / BLOCK),
  );
  const allowed = [...scores.keys()].filter((block) => !causal || block <= last);
  const forced = allowed.filter((block) => block < sink || Math.max(first - block, block - last, 0) < local);
  const best = Math.max(...allowed.map((block) => scores[block]));
  const chosen = allowed
    .filter((block) => !forced.includes(block) && (!threshold || scores[block] >= best * threshold))
    .sort((a, b) => scores[b] - scores[a] || b - a)
    .slice(0, top);
  return scores.map((_, block) => +(forced.includes(block) || chosen.includes(block)));
}

describe("select_blocks on the default device", () => {
  test("agrees with sorting, ties and negative scores included", async () => {
    const { select_blocks } = (await getKernel("builtin:attention")).ops;
    const anyOptions = fc.record({
      qLength: fc.integer({ min: 1, max: 700 }),
      kvLength: fc.integer({ min: 1, max: 12_000 }),
      causal: fc.boolean(),
      sink: fc.nat(3),
      local: fc.nat(3),
      top: fc.oneof(fc.nat(40), fc.constant(Infinity)),
      threshold: fc.constantFrom(undefined, 0.25, 1),
    });
    const agrees = (options, seed: number) =>
      scope(async () => {
        const random = seededRandom(seed);
        const [rows, blocks] = [options.qLength, options.kvLength].map((length) => Math.ceil(length / BLOCK));
        const scores = Array.from({ length: 2 * rows }, () =>
          Array.from({ length: blocks }, () => Math.floor(random() * 24) - (options.threshold ? 0 : 12)),
        );
        const tensor = Tensor.from(Float32Array.from(scores.flat()), { shape: [1, 2, rows, blocks] });
        const mask = await select_blocks.run(tensor, { ...options }).toArray();
        expect([...mask]).toEqual(scores.flatMap((row, i) => expectedRow(row, i % rows, options)));
      });
    await fc.assert(fc.asyncProperty(anyOptions, fc.nat(), agrees), { seed: 5, numRuns: 200 });
  });

  test.runIf(hasGpu)("its mask drives attention in a graph, for all heads at once", async () => {
    const { run, ops } = await getKernel("builtin:attention");
    const [q, k, v] = [0, 1, 2].map(() => Tensor.randn([2, 512, 4, 64], { dtype: DTYPES[0] }));
    const scores = Tensor.randn([1, 1, 4, 4]);
    using graph = captureGraph(() => run(q, k, v, { blockMask: ops.select_blocks.run(scores, { sink: 0 }) }));
    // Only the diagonal is kept, so each block attends to itself.
    const [qs, ks, vs] = [q, k, v].map((tensor) => tensor.reshape([8, BLOCK, 4, 64]));
    expect(largestGap(await floatsOf(graph.replay()), await floatsOf(run(qs, ks, vs)))).toBeLessThan(0.01);
  });

  test("does not guess where the diagonal is", async () => {
    const { select_blocks } = (await getKernel("builtin:attention")).ops;
    const scores = Tensor.randn([1, 1, 2, 5]);
    expect(() => select_blocks.run(scores)).toThrow(/qLength must be the number of tokens in the 2 blocks/);
    expect(() => select_blocks.run(scores, { qLength: 200, kvLength: 200 })).toThrow(/kvLength/);
    expect(() => select_blocks.run(scores.select(0, 0))).toThrow(/scores must have shape/);
  });
});
