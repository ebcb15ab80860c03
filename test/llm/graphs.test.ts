// Steps that are padded to a bucket's sizes, and the graphs that replay them.
import fc from "fast-check";
import { memoryStats, type DeviceName } from "node-kernels";
import { describe, expect, onTestFinished, test } from "vitest";
import type { Segment } from "../../lib/llm/executor/executor.js";
import { bucketOf, mostGraphOutputs } from "../../lib/llm/executor/graphs.js";
import { openExecutor } from "../../lib/llm/executor/open-executor.js";
import { describeModel } from "../../lib/llm/families/index.js";
import { randomWeights } from "../../scripts/bench/support/device-weights.js";
import { randomTokens } from "../../scripts/bench/support/random-model.js";
import { describeEachDevice, describeGpu } from "../support/gpu.js";
import { relativeError } from "./cases.js";
import { tinyHybrid, tinyLlama } from "./models.js";

const SEQUENCES = 5;
const MODELS = [
  ["of attention only", tinyLlama()],
  ["with DeltaNet layers", tinyHybrid()],
] as const;

async function open(config, device: DeviceName) {
  const spec = describeModel(config, "config", 256);
  const { executor } = await openExecutor(spec, randomWeights(spec), device, SEQUENCES, () => {});
  onTestFinished(() => executor.dispose());
  async function run(segments: Segment[]) {
    using logits = await executor.step(segments);
    return await logits.toArray();
  }
  return { executor, run };
}

/** Sequence `index` in the pages and the slot of `owner`. */
function segmentOf(index: number, owner: number, position: number, length: number, seed = 1): Segment {
  const tokens = randomTokens(position + length, 256, seed + index).slice(position);
  return { tokens, position, pages: [2 * owner + 1, 2 * owner], slot: owner, outputs: 1 };
}

test("a bucket holds its step, and stays within the executor's limits", () => {
  const steps = fc.array(
    fc.record({ length: fc.oneof(fc.constant(1), fc.integer({ min: 1, max: 300 })), wants: fc.boolean() }),
    { minLength: 1, maxLength: 70, size: "max" },
  );
  fc.assert(
    fc.property(steps, fc.integer({ min: 1, max: 100 }), (step, pages) => {
      const lengths = step.map(({ length }) => length);
      const sizes = {
        rows: lengths.reduce((sum, length) => sum + length),
        sequences: step.length,
        outputs: step.filter(({ wants }) => wants).length,
        longest: Math.max(...lengths),
        pages,
      };
      const most = mostGraphOutputs(step.length);
      const limits = { rows: 1024, longest: 1024, sequences: most, outputs: most, pages: 100 };
      const bucket = bucketOf(sizes, limits);
      expect(bucket === undefined).toBe(sizes.rows > limits.rows);
      for (const [field, size] of Object.entries(bucket ?? {})) {
        expect(size).toBeGreaterThanOrEqual(sizes[field]);
        expect(size).toBeLessThanOrEqual(limits[field]);
      }
    }),
    { seed: 1 },
  );
});

describe.each(MODELS)("a model %s", (_, config) => {
  describeEachDevice("after rejected draft tokens", (device) => {
    test("goes on as if they had never been there, time after time", async () => {
      const { executor, run } = await open(config, device);
      let position = 20;
      await run([0, 1].map((owner) => segmentOf(0, owner, 0, position)));
      for (const [drafted, accepted] of [
        [15, 3],
        [15, 16],
        [15, 1],
        [15, 9],
        [11, 5],
        [3, 2],
        [23, 18],
        [15, 7],
      ]) {
        const own = segmentOf(0, 0, position, accepted);
        const tokens = [...own.tokens, ...Array(1 + drafted - accepted).fill(7)];
        await run([{ ...own, tokens, drafted, outputs: tokens.length }]);
        executor.accept(accepted);
        await run([segmentOf(0, 1, position, accepted)]);
        position += accepted;
        const both = await run([0, 1].map((owner) => segmentOf(0, owner, position, 1)));
        position++;
        const error = relativeError(both.subarray(0, 300), both.subarray(300));
        expect(error).toBeLessThan(device === "cpu" ? 1e-5 : 0.03);
      }
    });
  });

  describeGpu("in graphs", () => {
    /** A prefill, decoding, and decoding beside a prompt. None of their sizes is a bucket's. */
    const stepsOf = (owners: number[], seed: number) => [
      [0, 1, 2].map((index) => segmentOf(index, owners[index], 0, 63 + index, seed)),
      [0, 1, 2].map((index) => segmentOf(index, owners[index], 63 + index, 1, seed)),
      [segmentOf(0, owners[0], 64, 1, seed), segmentOf(3, owners[3], 0, 37, seed)],
    ];

    test("gives the bits that it gives without, for other tokens, pages and slots than were captured", async () => {
      const { executor, run } = await open(config, "cuda:0");
      async function runAll(owners: number[], seed: number) {
        for (const tensor of executor.memory.flat()) tensor.fill(NaN);
        const results = [];
        for (const segments of stepsOf(owners, seed)) results.push(await run(segments));
        return results;
      }
      const eager = await runAll([0, 1, 2, 3], 1);
      expect(eager.every((logits) => logits.every(Number.isFinite))).toBe(true);
      const before = memoryStats().liveBytes;
      for (const seed of [10, 20, 30]) expect(await runAll([3, 2, 1, 0], seed)).not.toEqual(eager);
      expect(await runAll([4, 0, 3, 1], 1)).toEqual(eager);
      expect(memoryStats().liveBytes).toBeLessThanOrEqual(before);
    });
  });
});
