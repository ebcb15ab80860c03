/**
 * How a walk is shared out among GPU threads. Each thread takes one group: `lanes` neighbouring elements of one row,
 * which is a run along the innermost dimension.
 */
import type { Walk } from "./walk.js";

/**
 * Storing 16-bit elements one by one takes three times as long as storing vectors. So in a long row that may be
 * misaligned, the groups start up to this many elements early, at the output's vector boundary.
 */
export function mostSkew([row, ...outer]: Walk, lanes: number): number {
  const isRagged = outer.some(({ strides }) => strides[0]! % lanes !== 0);
  // The skew costs each row one more group. The address of the first row is not known when a call is planned.
  return row!.strides[0] === 1 && row!.size >= lanes * (isRagged ? 8 : 1024) ? lanes - 1 : 0;
}

export const groupsAlong = (walk: Walk, dim: number, lanes: number): number =>
  dim === 0 ? Math.ceil((walk[0]!.size + mostSkew(walk, lanes)) / lanes) : walk[dim]!.size;

export const countGroups = (walk: Walk, lanes: number): number =>
  walk.reduce((count, _, dim) => count * groupsAlong(walk, dim, lanes), 1);

// With these, n / divisor is (the high word of n · multiplier, plus n) >> shift, for any n below 2^31.
export const shiftFor = (divisor: number): number => 32 - Math.clz32(divisor - 1);
export const multiplierFor = (divisor: number): number =>
  Number((BigInt(2 ** shiftFor(divisor) - divisor) << 32n) / BigInt(divisor)) + 1;
