import { test } from "vitest";
import { describeGpu } from "../support/gpu.js";
import { checkBothPaths, DTYPES, type Scenario } from "./scenario.js";

const times = (count: number, lengths: [number, number]) => Array.from({ length: count }, () => lengths);
const ragged = (count: number, queries: (i: number) => number, keys: (i: number) => number) =>
  Array.from({ length: count }, (_, i): [number, number] => [queries(i), keys(i)]);
const grouped = { heads: 8, kvHeads: 2, size: 128 };
const packed = { packQueries: true, keys: "packed" } as const;

// Most of these have more tiles than a large GPU has multiprocessors, which the random scenarios seldom do.
const CASES: Record<string, Scenario> = {
  "4,097 causal tokens, head size 64": {
    lengths: times(2, [4097, 4097]),
    ...grouped,
    size: 64,
    heads: 16,
    causal: true,
  },
  "4,097 causal tokens, head size 128": { lengths: times(3, [4097, 4097]), ...grouped, causal: true },
  "4,097 causal tokens, head size 256": { lengths: [[4097, 4097]], ...grouped, size: 256, causal: true },
  "a batch of images": { lengths: times(32, [197, 197]), heads: 12, kvHeads: 12, size: 64 },
  "tiles of a single step": { lengths: times(300, [65, 63]), heads: 4, kvHeads: 4, size: 72 },
  "a chunk against a long context": { lengths: [[65, 20_000]], ...grouped, causal: true },
  "more queries than keys, so that rows are fully masked": { lengths: [[520, 65]], ...grouped, causal: true },
  "no keys at all": { lengths: [[65, 0]], ...grouped },
  "a sliding window with a soft cap": {
    lengths: [[4097, 4097]],
    ...grouped,
    causal: true,
    window: [511, 0],
    softCap: 30,
  },
  "packed sequences, some empty": {
    lengths: ragged(
      40,
      (i) => (i % 5) * 97,
      (i) => (i % 7) * 83,
    ),
    ...grouped,
    ...packed,
    causal: true,
  },
  "decode over one long sequence": { lengths: [[1, 32_769]], ...grouped, size: 256 },
  "decode over uneven pages": {
    lengths: ragged(
      80,
      () => 1,
      (i) => (i * 37) % 600,
    ),
    ...grouped,
    keys: "paged",
  },
  "decode with one sequence far longer": {
    lengths: ragged(
      70,
      () => 1,
      (i) => (i ? i : 9000),
    ),
    ...grouped,
    size: 8,
    keys: "cache",
  },
  "decode with 71 heads on one": { lengths: times(2, [1, 1000]), heads: 71, kvHeads: 1, size: 64 },
  "a mask of more than 32 key blocks": { lengths: [[2100, 9000]], ...grouped, density: 0.1, causal: true },
  "a mask that keeps nothing": { lengths: [[197, 520]], ...grouped, density: 0 },
};

describeGpu("attention against float64", () => {
  test.each(Object.entries(CASES))("%s", (_, scenario) => checkBothPaths(scenario), 60_000);

  test.each(DTYPES)("logits in the thousands, in %s", async (dtype) => {
    await checkBothPaths({ lengths: [[197, 1000]], ...grouped, dtype, gain: 1000 });
    await checkBothPaths({ lengths: [[1, 4097]], ...grouped, dtype, gain: 1000 });
  });
});
