/** Turns a reduction over any dimensions into one over a single dimension, which is all that the kernels do. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { view } from "../../runtime/tensor/internals.js";
import { countElements, formatShape, Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { copyOf } from "../../runtime/tensor/transfer.js";
import { permute, reshape } from "../../runtime/tensor/views.js";
import { INT64, pairLayouts, type PairLayouts } from "../common/lines.js";
import { cachePlans } from "../common/plan-cache.js";
import { resolveDim } from "../common/shapes.js";

/** One dimension or several. */
export type Dims = number | readonly number[];

export interface Reduction extends PairLayouts {
  /** The dimension to reduce: of `merged` if there is one, and otherwise of the input. */
  readonly dim: number;
  /** The input with all the reduced dimensions as one, at the end. */
  readonly merged?: Layout;
  /** If no view can merge them: the view of the input whose contiguous copy `merged` describes. */
  readonly toCopy?: Layout;
}

/** A bit for each dimension to reduce. */
function maskOf(op: string, dims: Dims | undefined, rank: number): number {
  if (dims === undefined) return (1 << rank) - 1;
  if (!Array.isArray(dims)) return 1 << resolveDim(op, dims, rank);
  const resolved = new Set(Array.from(dims, (dim) => resolveDim(op, dim, rank)));
  if (resolved.size === 0 || resolved.size < dims.length)
    throw invalidArgument(`Argument "dim" of ${op}`, "one dimension or more, none of them twice", dims);
  return [...resolved].reduce((mask, dim) => mask | (1 << dim), 0);
}

const cachedPlan = cachePlans((op: string, x: Layout, mask: number, keepDim: boolean): Reduction => {
  const isSum = op === "sum" || op === "mean";
  const isReduced = (dim: number) => (mask >> dim) & 1;
  const all = x.shape.map((_, dim) => dim);
  const [kept, reduced] = [all.filter((dim) => !isReduced(dim)), all.filter(isReduced)];
  const sizesOf = (dims: number[]) => dims.map((dim) => x.shape[dim]!);
  const length = countElements(sizesOf(reduced));
  if (length === 0 && !isSum) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `${op} needs at least one element to choose from, but reduces an empty dimension of ${formatShape(x.shape)}.`,
    );
  }
  const shape = keepDim ? x.shape.map((size, dim) => (isReduced(dim) ? 1 : size)) : sizesOf(kept);
  const results = pairLayouts(Layout.of(x.device, isSum && !x.dtype.isFloat ? INT64 : x.dtype, shape));
  if (reduced.length <= 1) return { ...results, dim: reduced[0] ?? 0 };

  // Unless positions count, any order will do, and the order in memory is the likeliest to merge.
  if (!op.startsWith("arg")) reduced.sort((a, b) => x.strides[b]! - x.strides[a]!);
  const permuted = permute(x, [...kept, ...reduced]);
  const mergedShape = [...sizesOf(kept), length];
  const merged = reshape(permuted, mergedShape);
  if (merged) return { ...results, dim: kept.length, merged };
  return {
    ...results,
    dim: kept.length,
    merged: Layout.of(x.device, x.dtype, mergedShape),
    toCopy: permuted,
  };
});

export function planReduction(
  op: string,
  x: Tensor,
  dims: Dims | undefined,
  keepDim: unknown = false,
): Reduction {
  if (typeof keepDim !== "boolean")
    throw invalidArgument(`Option "keepDim" of ${op}`, "true or false", keepDim);
  return cachedPlan(op, x.layout, maskOf(op, dims, x.layout.shape.length), keepDim);
}

function copyAs(x: Tensor, layout: Layout): Tensor {
  using permuted = view(x, layout);
  return copyOf(permuted);
}

/** Calls `reduce` with the tensor whose dimension `plan.dim` is to be reduced. */
export function withLines(x: Tensor, { merged, toCopy }: Reduction, reduce: (lines: Tensor) => void): void {
  if (!merged) return reduce(x);
  const copy = toCopy && copyAs(x, toCopy);
  const lines = view(copy ?? x, merged);
  try {
    reduce(lines);
  } finally {
    lines.dispose();
    copy?.dispose();
  }
}
