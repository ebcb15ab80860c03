/** The order in which an elementwise op visits its elements. */
import { MAX_DIMENSIONS, type Layout } from "../../../runtime/tensor/layout.js";
import { broadcastStrides } from "../../common/shapes.js";

export interface Dimension {
  size: number;
  /** In elements: the output's, then each input's. */
  readonly strides: readonly number[];
}

/** One dimension or more, innermost first. */
export type Walk = readonly Dimension[];

/**
 * Follows the output's memory, and merges neighbouring dimensions that every tensor steps through evenly. So
 * contiguous tensors of one shape have a single dimension, whatever their rank.
 */
export function planWalk(out: Layout, inputs: readonly Layout[]): Walk {
  const strides = [out, ...inputs].map((layout) => broadcastStrides(layout, out.shape.length));
  const dimensions = out.shape
    .map((size, dim) => ({ size, strides: strides.map((own) => own[dim]!) }))
    .filter(({ size }) => size !== 1)
    .sort((a, b) => Math.abs(a.strides[0]!) - Math.abs(b.strides[0]!));
  const walk: Dimension[] = [];
  for (const dimension of dimensions) {
    const inner = walk.at(-1);
    if (inner?.strides.every((stride, i) => stride * inner.size === dimension.strides[i]))
      inner.size *= dimension.size;
    else walk.push(dimension);
  }
  return walk.length > 0 ? walk : [{ size: 1, strides: strides.map(() => 1) }];
}

/** The largest power of two, up to `most`, that divides `size`. */
const evenPart = (size: number, most: number): number =>
  size % most === 0 ? most : evenPart(size, most / 2);

/**
 * A transposed input would be read one element to a cache line. This reorders the walk into tiles of `width`
 * elements along the output's rows by up to `height` along the input's, where the sizes divide evenly.
 */
export function inTiles(walk: Walk, width: number, height: number): Walk {
  const row = walk[0]!;
  const column = walk.find(({ strides }) => strides.some((stride, i) => stride === 1 && row.strides[i]! > 1));
  if (!column || row.size % width !== 0 || column.size % 8 !== 0 || walk.length + 2 > MAX_DIMENSIONS)
    return walk;
  const split = ({ size, strides }: Dimension, inner: number): [Dimension, Dimension] => [
    { size: inner, strides },
    { size: size / inner, strides: strides.map((stride) => stride * inner) },
  ];
  const [across, down] = [split(row, width), split(column, evenPart(column.size, height))];
  return [
    across[0],
    down[0],
    across[1],
    down[1],
    ...walk.filter((other) => other !== row && other !== column),
  ];
}
