/** The order in which an elementwise op visits its elements. */
import type { Layout } from "../../../runtime/tensor/layout.js";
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
