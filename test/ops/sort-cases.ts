import { sort, topk } from "node-kernels/ops";
import { EXACT, FLOATS, INTEGERS, times, type Case, type Random } from "./differential/index.js";
import { longLines, python, smallLines, type Along } from "./differential/lines.js";
import { sometimesWithOut } from "./differential/out.js";

const ALL = [...FLOATS, ...FLOATS, ...INTEGERS, "bool" as const];

function sorting(random: Random, { x, dim }: Along): Case {
  const descending = random.next() < 0.5;
  const withOut = sometimesWithOut(random);
  return {
    inputs: { x },
    torch: `tuple(x.sort(dim=${dim}, descending=${python(descending)}, stable=True))`,
    run: ({ x }) => withOut((out) => sort(x, { dim, descending, ...out })),
    ...EXACT,
  };
}

/** PyTorch's topk leaves the order of equal elements open, so the reference is its stable sort. */
function selecting(random: Random, { x, dim }: Along, k: number): Case {
  const largest = random.next() < 0.6;
  const withOut = sometimesWithOut(random);
  const first = x.shape.length > 0 ? `t.narrow(${dim}, 0, ${k})` : "t";
  return {
    inputs: { x },
    torch: `tuple(${first} for t in x.sort(dim=${dim}, descending=${python(largest)}, stable=True))`,
    run: ({ x }) => withOut((out) => topk(x, k, { dim, largest, ...out })),
    ...EXACT,
  };
}

const lines = (random: Random) => [
  ...times(70, () => smallLines(random, ALL, [0, 1, 2, 3, 4, 5, 8, 8, 17, 17])),
  ...longLines(random, ALL).map(({ x, dim }) => ({ x: { ...x, specials: random.pick([0, 0.0005]) }, dim })),
];

export const sortCases: Record<string, (random: Random) => Case[]> = {
  sort: (random) => lines(random).map((along) => sorting(random, along)),

  topk: (random) =>
    lines(random).map((along) => {
      const k = random.pick([0, 1, 2, 8, 8, 50, 50, 170, 300, 1025, 2048, 2049]);
      return selecting(random, along, Math.min(k, along.x.shape.at(along.dim) ?? 1));
    }),

  "topk of lines that are in order, or constant": (random) =>
    [1, -1, 0].flatMap((slope) =>
      [1, 50, 700].map((k) => {
        const values = Float32Array.from({ length: 40_000 }, (_, i) => slope * i);
        return selecting(random, { x: { shape: [2, 20_000], dtype: "float32", values }, dim: 1 }, k);
      }),
    ),

  "topk of long lines, for a large k": (random) =>
    longLines(random, FLOATS)
      .filter(({ x, dim }) => x.shape.at(dim)! > 4096)
      .map((along) => selecting(random, along, random.pick([129, 500, 1000, 1024, 2048]))),

  "topk of many lines": (random) =>
    [3, 40].map((k) => selecting(random, { x: { shape: [2200, 600], dtype: "bfloat16" }, dim: 1 }, k)),

  "topk itself, where no two elements are equal": () => [
    {
      inputs: { x: { shape: [4, 300], dtype: "float64" } },
      torch: "tuple(x.topk(7))",
      run: ({ x }) => Object.values(topk(x, 7)),
      ...EXACT,
    },
  ],
};
