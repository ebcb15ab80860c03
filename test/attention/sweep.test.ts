import fc from "fast-check";
import { describe, test } from "vitest";
import { hasGpu } from "../support/gpu.js";
import { checkBothPaths, DTYPES, type Scenario } from "./scenario.js";

const AWKWARD = [1, 63, 65, 128, 197, hasGpu ? 520 : 31];
const sometimes = <T>(arbitrary: fc.Arbitrary<T>) =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight: 3 }, { arbitrary, weight: 1 });

const anyLayout = fc.record({
  keys: fc.constantFrom("batch", "cache", "packed", "paged"),
  packQueries: fc.boolean(),
  pageSize: fc.constantFrom(1, 16, 24, 256),
});

function scenarios(queries: number[], layout: fc.Arbitrary<object>): fc.Arbitrary<Scenario> {
  const lengths = fc.tuple(
    fc.constantFrom(...queries),
    fc.constantFrom(...AWKWARD, 0, ...(hasGpu ? [1000, 4097] : [300, 520])),
  );
  const common = fc.record({
    lengths: fc.array(lengths, { minLength: 1, maxLength: 3 }),
    kvHeads: fc.constantFrom(1, 2),
    group: fc.constantFrom(1, 2, 3, 4, 7, 8),
    size: fc.oneof(
      fc.constantFrom(64, 128, 256),
      fc.integer({ min: 1, max: 32 }).map((n) => 8 * n),
    ),
    dtype: fc.constantFrom(...DTYPES),
    causal: fc.boolean(),
    window: sometimes(fc.tuple(fc.constantFrom(0, 17, 300, Infinity), fc.constantFrom(0, 5, 200, Infinity))),
    softCap: sometimes(fc.constantFrom(5, 50)),
    scale: sometimes(fc.constantFrom(0.01, 0.2)),
    gain: sometimes(fc.constant(8)),
    seed: fc.nat(1e6),
  });
  return fc.tuple(common, layout).map(([{ group, ...rest }, extra]) => {
    const scenario: Scenario = { ...rest, ...extra, heads: group * rest.kvHeads };
    const [first] = scenario.lengths;
    scenario.lengths = scenario.lengths.map(([n, m]) => [
      scenario.packQueries ? n : first[0],
      scenario.keys === "batch" ? first[1] : m,
    ]);
    return scenario;
  });
}

const sweep = (arbitrary: fc.Arbitrary<Scenario>, numRuns: number) =>
  fc.assert(fc.asyncProperty(arbitrary, checkBothPaths), {
    seed: 5,
    numRuns: hasGpu ? numRuns : numRuns * 0.4,
    unbiased: true,
    endOnFailure: true,
  });

describe("attention on the default device against float64, over random scenarios", () => {
  test("prefill", () => sweep(scenarios(AWKWARD, anyLayout), 50), 120_000);

  test("decode", () => sweep(scenarios([1, 1, 2, 4], anyLayout), 40), 120_000);

  test("one query in every sequence", () => sweep(scenarios([1], anyLayout), 120), 120_000);

  test("a serving batch: prompts and decoding sequences over pages", () => {
    const sequence = fc.tuple(
      fc.constantFrom(0, 1, 1, 1, 1, 1, 3, 17, 70, hasGpu ? 200 : 9),
      fc.constantFrom(0, 1, 31, 64, 130, 520, hasGpu ? 3000 : 7),
    );
    const layouts = fc.record({
      keys: fc.constantFrom("paged", "paged", "paged", "cache"),
      joinsPages: fc.constantFrom(true, true, true, false),
      pageSize: fc.constantFrom(16, 32, 48, 64, 64, 64),
      window: sometimes(fc.tuple(fc.constantFrom(17, 64, 100, 300), fc.constant(0))),
      lengths: fc
        .constantFrom(1, 2, 5, hasGpu ? 40 : 3)
        .chain((count) => fc.array(sequence, { minLength: count, maxLength: count })),
      decodes: fc.constantFrom(false, false, true),
    });
    const batches = layouts.map(({ lengths, decodes, ...layout }) => ({
      ...{ ...layout, causal: true, packQueries: true },
      lengths: lengths
        .map(([queries, before], index) => [decodes ? 1 : queries || +(index === 0), before])
        .map(([queries, before]) => [queries, queries + before]),
    }));
    return sweep(scenarios([1], batches), 60);
  }, 120_000);

  test("biases and per-token masks", () => {
    const varies = fc.tuple(fc.boolean(), fc.boolean(), fc.boolean(), fc.constantFrom(true, true, false));
    const terms = fc.oneof(
      fc.record({ bias: varies }),
      fc.record({ mask: varies }),
      fc.record({ bias: varies, mask: varies }),
    );
    const blockSparse = fc.record({ keys: fc.constantFrom("batch", "paged"), density: fc.constant(0.6) });
    const layouts = fc
      .tuple(fc.oneof(anyLayout, anyLayout, blockSparse), terms)
      .map(([a, b]) => ({ ...a, ...b }));
    return sweep(scenarios([1, 4, 63, 65, 197], layouts), 40);
  }, 120_000);

  test("block masks", () => {
    const masked = fc.record({
      keys: fc.constantFrom("batch", "cache", "paged"),
      density: fc.constantFrom(0.1, 0.5, 0.9),
      blockSize: fc.constantFrom(128, 256, 384),
    });
    return sweep(scenarios(AWKWARD, masked), 20);
  }, 120_000);
});
