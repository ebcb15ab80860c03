/** Broadcasting and dimension arguments, as in PyTorch. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { formatShape, type Shape } from "../../runtime/tensor/layout.js";

/** The shape that all of `shapes` stretch to. They line up at their last dimensions, and a size of 1 repeats. */
export function broadcastShapes(op: string, shapes: readonly Shape[]): number[] {
  const result = new Array<number>(Math.max(0, ...shapes.map((shape) => shape.length))).fill(1);
  for (const shape of shapes) {
    shape.forEach((size, dim) => {
      const at = result.length - shape.length + dim;
      if (result[at] === 1) result[at] = size;
      else if (size !== 1 && size !== result[at]) {
        throw new KernelError(
          "SHAPE_MISMATCH",
          `${op} cannot broadcast the shapes ${shapes.map(formatShape).join(" and ")} together: counting from ` +
            "the last dimension, each size must equal the others or be 1.",
        );
      }
    });
  }
  return result;
}

/** The strides with which a tensor reads as one of `rank` dimensions: zero wherever it repeats. */
export function broadcastStrides(
  { shape, strides }: { shape: Shape; strides: Shape },
  rank: number,
): number[] {
  return Array.from({ length: rank }, (_, at) => {
    const dim = at - rank + shape.length;
    return dim < 0 || shape[dim] === 1 ? 0 : strides[dim]!;
  });
}

/** Checks a `dim` argument, and counts a negative one from the end. A tensor of no dimensions takes 0 and -1. */
export function resolveDim(op: string, dim: unknown, rank: number): number {
  const count = Math.max(rank, 1);
  if (typeof dim !== "number" || !Number.isInteger(dim) || dim < -count || dim >= count)
    throw invalidArgument(`Argument "dim" of ${op}`, `an integer from ${-count} to ${count - 1}`, dim);
  return dim < 0 ? dim + count : dim;
}
