import * as ops from "node-kernels/ops";
import { EXACT, FLOATS, INTEGERS, times, type Case, type Random } from "./differential/index.js";
import { longLines, python, smallLines, type Along } from "./differential/lines.js";
import { sometimesWithOut } from "./differential/out.js";

const ALL = [...FLOATS, ...FLOATS, ...INTEGERS, "bool" as const];
const WITH_EMPTY = [0, 1, 2, 3, 4, 5, 8, 17];

/** PyTorch computes in float64 here, so that its own rounding does not count against ours. */
const precisely = ({ x }: Along, call: string) =>
  x.dtype.includes("float") ? `x.double().${call}.to(x.dtype)` : `x.${call}`;

/** A sum's rounding grows with its partial sums, which grow as the root of the number of terms. */
const toleranceOf = ({ x, dim }: Along) =>
  x.dtype === "float64" ? {} : { atol: 1e-5 * Math.sqrt(x.shape.at(dim) ?? 1) + 1e-5 };

function summing(random: Random, along: Along, dims: number | number[] | undefined): Case {
  const op = along.x.dtype.includes("float") ? random.pick(["sum", "mean"] as const) : "sum";
  const keepDim = random.next() < 0.3;
  const withOut = sometimesWithOut(random);
  return {
    inputs: { x: along.x },
    torch: precisely(along, `${op}(${JSON.stringify(dims) ?? "None"}, keepdim=${python(keepDim)})`),
    run: ({ x }) => withOut((out) => ops[op](x, dims, { keepDim, ...out })),
    ...(typeof dims === "number" ? toleranceOf(along) : { atol: 3e-4 }),
  };
}

function extreme(random: Random, { x, dim }: Along): Case {
  const op = random.pick(["max", "min", "argmax", "argmin"] as const);
  const keepDim = random.next() < 0.3;
  const withOut = sometimesWithOut(random);
  const whole = random.next() < 0.25;
  return {
    // PyTorch has no argmax of booleans.
    inputs: { x: x.dtype === "bool" && op.startsWith("arg") ? { ...x, dtype: "uint8" } : x },
    torch: whole
      ? `x.${op}()`
      : `tuple(r) if isinstance(r := x.${op}(${dim}, ${python(keepDim)}), tuple) else r`,
    run: ({ x }) => withOut((out) => (whole ? ops[op](x, out) : ops[op](x, dim, { keepDim, ...out }))),
    ...EXACT,
  };
}

function cumulative(random: Random, along: Along): Case {
  const withOut = sometimesWithOut(random);
  const inPlace = along.x.dtype.includes("float") && random.next() < 0.3;
  return {
    inputs: { x: along.x },
    torch: precisely(along, `cumsum(${along.dim})`),
    run: ({ x }) =>
      inPlace ? ops.cumsum(x, along.dim, { out: x }) : withOut((out) => ops.cumsum(x, along.dim, out)),
    ...toleranceOf(along),
  };
}

const lines = (random: Random) => [
  ...times(100, () => smallLines(random, ALL, WITH_EMPTY)),
  ...longLines(random, ALL),
];

export const reduceCases: Record<string, (random: Random) => Case[]> = {
  "sum and mean along a dimension": (random) =>
    lines(random).map((along) => summing(random, along, along.dim)),

  "sum and mean over several dimensions or all": (random) =>
    times(80, () => {
      const along = smallLines(random, ALL, WITH_EMPTY);
      const dims = along.x.shape.map((_, dim) => dim).filter(() => random.next() < 0.6);
      return summing(random, along, dims.length > 0 ? dims : undefined);
    }),

  "max, min, argmax and argmin": (random) => lines(random).map((along) => extreme(random, along)),

  "extremes of long lines with NaN, or that are all infinite": (random) =>
    longLines(random, FLOATS).map(({ x, dim }, i) => {
      const count = x.shape.reduce((a, b) => a * b);
      const values = new Float32Array(count).fill(i % 3 ? -Infinity : Infinity);
      return extreme(random, { x: i % 4 ? { ...x, specials: 0.001 } : { ...x, values }, dim });
    }),

  cumsum: (random) => lines(random).map((along) => cumulative(random, along)),
};
