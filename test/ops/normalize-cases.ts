import type { Tensor } from "node-kernels";
import * as ops from "node-kernels/ops";
import { emptyView, FLOATS, times, VIEWS, type Case, type Input, type Random } from "./differential/index.js";
import { longLines, smallLines, type Along } from "./differential/lines.js";
import { sometimesWithOut } from "./differential/out.js";

/** Runs an op into a new tensor, a given view, or its own input. */
function anywhere(
  random: Random,
  call: (inputs: Record<string, Tensor>, options: { out?: Tensor }) => Tensor,
) {
  const withOut = sometimesWithOut(random);
  const inPlace = random.next() < 0.2;
  return (inputs: Record<string, Tensor>) =>
    inPlace ? call(inputs, { out: inputs.x }) : withOut((out) => call(inputs, out));
}

function softmax(random: Random, { x, dim }: Along): Case {
  const [op, name] = random.pick([
    ["softmax", "softmax"],
    ["logSoftmax", "log_softmax"],
  ] as const);
  return {
    inputs: {
      x: {
        range: random.pick<[number, number]>([
          [-4, 4],
          [900, 930],
        ]),
        ...x,
      },
    },
    torch: `x.double().${name}(${dim}).to(x.dtype)`,
    run: anywhere(random, ({ x }, out) => ops[op](x, dim, out)),
    // The probabilities of a long line are all tiny, so only their relative error says anything.
    ...(op === "softmax" && { atol: x.dtype === "float16" ? 6e-8 : 1e-30 }),
    ...(x.dtype === "float32" && { rtol: 1e-5 }),
  };
}

function norm(random: Random, along: Along): Case {
  const { dim } = along;
  const x = along.x.shape.length > 0 ? along.x : { ...along.x, shape: [3] };
  const op = random.pick(["layerNorm", "layerNorm", "rmsNorm"] as const);
  const size = x.shape.at(dim)!;
  const vector = (): Input => ({ shape: [size], dtype: x.dtype, view: random.pick(VIEWS), range: [-2, 2] });
  const names = (op === "layerNorm" ? ["weight", "bias"] : ["weight"]).filter(() => random.next() < 0.7);
  const eps = random.pick([1e-5, 0.5]);
  const name = op === "layerNorm" ? "layer_norm" : "rms_norm";
  const keywords = names.map((it) => `${it}=${it}.double(), `).join("");
  return {
    // A mean that is far from zero defeats a variance that is computed from the sum of squares.
    inputs: {
      x: { ...x, range: size > 100 && random.next() < 0.5 ? [96, 104] : [-4, 4] },
      ...Object.fromEntries(names.map((it) => [it, vector()])),
    },
    torch: `F.${name}(x.double().transpose(${dim}, -1), [${size}], ${keywords}eps=${eps}).transpose(${dim}, -1).to(x.dtype)`,
    run: anywhere(random, ({ x, ...vectors }, out) => ops[op](x, { dim, eps, ...vectors, ...out })),
    ...(x.dtype !== "float64" && { atol: 1e-4 }),
  };
}

function mixedRmsNorm(random: Random, { x, dim }: Along): Case {
  const [weightType, outType] = [random.pick(MIXABLE), random.pick(MIXABLE)];
  const size = x.shape.at(dim)!;
  return {
    inputs: { x, weight: { shape: [size], dtype: weightType, range: [-2, 2] } },
    torch: `F.rms_norm(x.double().transpose(${dim}, -1), [${size}], weight.double(), 1e-5).transpose(${dim}, -1).to(torch.${outType})`,
    run: ({ x, weight }, device) =>
      ops.rmsNorm(x, { dim, weight, eps: 1e-5, out: emptyView(x.shape, outType, device) }),
    atol: 1e-4,
  };
}

function normalize(random: Random, { x, dim }: Along): Case {
  const p = random.pick([1, 2, 2] as const);
  const eps = random.pick([1e-12, 5]);
  return {
    inputs: { x },
    torch: `F.normalize(x.double(), ${p}, ${dim}, ${eps}).to(x.dtype)`,
    run: anywhere(random, ({ x }, out) => ops.normalize(x, { p, dim, eps, ...out })),
    atol: 6e-8,
  };
}

function rope(random: Random): Case {
  const pairs = random.pick([1, 3, 4, 6, 32, 64]);
  const outer = random.shape(random.int(0, 3), [0, 1, 2, 3, 3, 5, 5]);
  const dtype = random.pick(FLOATS);
  const interleaved = random.next() < 0.5;
  const shape = [...outer.slice(random.int(0, outer.length)).map((size) => random.pick([1, size])), pairs];
  const angles: Input = {
    shape,
    dtype: dtype.endsWith("16") ? random.pick([dtype, "float32"]) : dtype,
    range: [-1, 1],
  };
  const [a, b] = (
    interleaved ? [`0:${2 * pairs}:2`, `1:${2 * pairs}:2`] : [`:${pairs}`, `${pairs}:${2 * pairs}`]
  ).map((range) => `x.double()[..., ${range}]`);
  const turned = `torch.stack([${a} * cos - ${b} * sin, ${b} * cos + ${a} * sin], ${interleaved ? -1 : -2})`;
  return {
    inputs: {
      x: {
        shape: [...outer, 2 * pairs + random.pick([0, 0, 1, 8, 21])],
        dtype,
        view: random.pick(VIEWS),
        specials: 0.01,
      },
      cos: { ...angles, view: random.pick(VIEWS) },
      sin: { ...angles, view: random.pick(VIEWS) },
    },
    torch: `torch.cat([${turned}.flatten(-2).to(x.dtype), x[..., ${2 * pairs}:]], -1)`,
    run: anywhere(random, ({ x, cos, sin }, out) => ops.rope(x, cos, sin, { interleaved, ...out })),
  };
}

const MIXABLE = ["float32", "float16", "bfloat16"] as const;

/** Contiguous rows of whole vectors, enough of them for each thread to take several. */
const manyRows = (random: Random): Along[] =>
  [1032, 2560].map((length) => ({ x: { shape: [700, length], dtype: random.pick(MIXABLE) }, dim: 1 }));

const lines = (random: Random) => [
  ...manyRows(random),
  ...times(80, () => smallLines(random, FLOATS, [0, 1, 2, 3, 4, 5, 8, 8, 17, 17])),
  ...longLines(random, FLOATS),
];

export const normalizeCases: Record<string, (random: Random) => Case[]> = {
  "softmax and logSoftmax": (random) => lines(random).map((along) => softmax(random, along)),

  "softmax of long lines that are mostly masked": (random) =>
    [40_000, 300_000].map((length) => {
      const values = Float32Array.from({ length }, (_, i) => (i < length - 9 ? -Infinity : i % 5));
      return softmax(random, { x: { shape: [length], dtype: "float32", values }, dim: 0 });
    }),

  "layerNorm and rmsNorm": (random) => lines(random).map((along) => norm(random, along)),

  "rmsNorm of mixed dtypes": (random) =>
    [...manyRows(random), ...longLines(random, MIXABLE)].map((along) => mixedRmsNorm(random, along)),

  normalize: (random) => lines(random).map((along) => normalize(random, along)),

  "the norms' defaults": () =>
    FLOATS.flatMap((dtype): Case[] => {
      const inputs = { x: { shape: [3, 5, 16], dtype, range: [-1e-3, 1e-3] } satisfies Input };
      const limits = dtype === "float16" ? { rtol: 2e-3 } : {};
      return [
        { inputs, torch: "F.layer_norm(x, [16])", run: ({ x }) => ops.layerNorm(x), ...limits },
        { inputs, torch: "F.rms_norm(x, [16])", run: ({ x }) => ops.rmsNorm(x), ...limits },
        { inputs, torch: "F.normalize(x)", run: ({ x }) => ops.normalize(x), ...limits },
      ];
    }),

  rope: (random) => times(80, () => rope(random)),
};
