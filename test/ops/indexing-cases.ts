import { embedding, gather, indexSelect, scatter } from "node-kernels/ops";
import {
  EXACT,
  FLOATS,
  INTEGERS,
  times,
  VIEWS,
  type Case,
  type Input,
  type Random,
} from "./differential/index.js";
import { smallLines, type Along } from "./differential/lines.js";
import { sometimesWithOut } from "./differential/out.js";

const ALL = [...FLOATS, ...INTEGERS, "bool" as const];

const indices = (random: Random, shape: readonly number[], size: number): Input => ({
  shape,
  dtype: random.pick(["int32", "int64"]),
  range: [0, size],
  view: random.pick(VIEWS),
});

/** An index that is no larger than `x`, except that it has this length along `dim`. */
function indexWithin(random: Random, { x, dim }: Along, length: number): Input {
  const shape = x.shape.map((size) => random.pick([size, random.int(1, size)]));
  return indices(random, shape.length > 0 ? shape.with(dim, length) : shape, x.shape.at(dim) ?? 1);
}

export const indexingCases: Record<string, (random: Random) => Case[]> = {
  gather: (random) =>
    times(60, () => {
      const along = smallLines(random, ALL);
      const withOut = sometimesWithOut(random);
      return {
        inputs: { x: along.x, index: indexWithin(random, along, random.pick([0, 1, 3, 20])) },
        torch: `x.gather(${along.dim}, index.long())`,
        run: ({ x, index }) => withOut((out) => gather(x, along.dim, index, out)),
        ...EXACT,
      };
    }),

  indexSelect: (random) =>
    times(80, () => {
      const { x, dim } = smallLines(random, ALL, [1, 2, 3, 4, 8, 16]);
      const withOut = sometimesWithOut(random);
      return {
        inputs: { x, index: indices(random, random.pick([[], [0], [1], [3], [20]]), x.shape.at(dim) ?? 1) },
        torch: `x.index_select(${dim}, index)`,
        run: ({ x, index }) => withOut((out) => indexSelect(x, dim, index, out)),
        ...EXACT,
      };
    }),

  embedding: (random) =>
    times(50, () => {
      const shape = [random.pick([1, 7, 100]), random.pick([0, 1, 2, 3, 4, 8, 100, 384])];
      const withOut = sometimesWithOut(random);
      return {
        inputs: {
          ids: indices(random, random.shape(random.int(0, 2), [0, 1, 2, 5, 17]), shape[0]!),
          weight: { shape, dtype: random.pick(ALL), view: random.pick(VIEWS), specials: 0.05 },
        },
        torch: "F.embedding(ids, weight)",
        run: ({ ids, weight }) => withOut((out) => embedding(ids, weight, out)),
        ...EXACT,
      };
    }),

  "scatter along long lines, and across many": (random) =>
    [
      [[50], [9000], 0],
      [[3, 70], [3, 5000], 1],
      [[70, 3], [5000, 3], 0],
      [[6, 9000], [11, 9000], 0],
    ].map(([shape, indexShape, dim]) => ({
      inputs: { x: { shape }, index: indices(random, indexShape, shape[dim]), source: { shape: indexShape } },
      torch: `x.scatter(${dim}, index.long(), source)`,
      run: ({ x, index, source }) => scatter(x, dim, index, source),
      ...EXACT,
    })),

  // Indices repeat here. On the CPU, PyTorch too keeps the last value.
  scatter: (random) =>
    times(80, (i) => {
      const along = smallLines(random, ALL, [1, 2, 3, 5, 8]);
      const index = indexWithin(random, along, random.pick([0, 1, 3, 9, 200, 200]));
      const shape = index.shape.map((size) => size + random.int(0, 1));
      const withOut = sometimesWithOut(random);
      return {
        inputs: { x: along.x, index, source: { shape, dtype: along.x.dtype, view: random.pick(VIEWS) } },
        torch: `x.scatter(${along.dim}, index.long(), ${i % 5 ? "source" : 1})`,
        run({ x, index, source }) {
          const call = (out: object) => scatter(x, along.dim, index, i % 5 ? source : 1, out);
          return i % 3 ? withOut(call) : call({ out: x });
        },
        ...EXACT,
      };
    }),
};
