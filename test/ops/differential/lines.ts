/** Inputs for the ops that work along one dimension. */
import type { DType } from "node-kernels";
import { VIEWS, type Input, type Random } from "./inputs.js";

export interface Along {
  x: Input & { dtype: DType };
  /** Counted from the end, half of the time. */
  dim: number;
}

/** A small tensor of any rank and view, and one of its dimensions. */
export function smallLines(random: Random, dtypes: readonly DType[], sizes = [1, 2, 3, 4, 5, 8, 17]): Along {
  const shape = random.shape(random.int(0, 4), sizes);
  const rank = Math.max(shape.length, 1);
  return {
    x: { shape, dtype: random.pick(dtypes), view: random.pick(VIEWS), specials: random.pick([0, 0, 0.1]) },
    dim: random.int(-rank, rank - 1),
  };
}

/** Shapes and dimensions on both sides of the sizes at which the kernels share out their work differently. */
const LONG_LINES: [shape: number[], dim: number][] = [
  [[70, 31], 1],
  [[130, 64], 1],
  [[37, 384], 1],
  [[9, 1001], 1],
  [[5, 2048], 1],
  [[3, 2049], 1],
  [[3, 4096], 1],
  [[3, 16385], 1],
  [[2, 70001], 1],
  [[270001], 0],
  [[33, 72], 0],
  [[700, 40], 0],
  [[9001, 3], 0],
  [[4100, 24], 0],
  [[3, 300, 37], 1],
  [[2, 600, 136], 1],
  [[2, 20, 1040], 1],
];

/** Each of those shapes as a contiguous tensor, and as some other view. */
export const longLines = (random: Random, dtypes: readonly DType[]): Along[] =>
  LONG_LINES.flatMap(([shape, dim]) =>
    [VIEWS[0], random.pick(VIEWS.slice(1))].map((view) => ({
      x: { shape, view, dtype: random.pick(dtypes) },
      dim,
    })),
  );

export const python = (value: boolean) => (value ? "True" : "False");
