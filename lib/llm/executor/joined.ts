/** Matrices that multiply the same input are stored as consecutive rows of one, so that one product serves them all. */
import { cat } from "../../ops/index.js";
import { QuantizedMatrix } from "../../ops/quantized/matrix.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { Layer, Parameter, Projection } from "../spec/spec.js";
import type { Weight } from "../spec/weights.js";

export const sharedInputProjections = (mixer: Layer["mixer"]["body"]): Projection[] =>
  mixer.kind === "attention"
    ? [mixer.query, mixer.key, mixer.value]
    : [mixer.input, mixer.gate, mixer.beta, mixer.step];

/** The parameters of a layer that are joined, as far as their formats allow. */
export function groupsOf({ mixer }: Layer): Parameter[][] {
  const projections = sharedInputProjections(mixer.body);
  return [projections.map(({ weight }) => weight), projections.flatMap(({ bias }) => bias ?? [])];
}

/** Splits a list wherever an item does not continue the one before. */
export function runsOf<Item>(
  items: readonly Item[],
  continues: (last: Item, next: Item) => boolean,
): Item[][] {
  const runs: Item[][] = [];
  for (const [index, item] of items.entries()) {
    if (index > 0 && continues(items[index - 1]!, item)) runs.at(-1)!.push(item);
    else runs.push([item]);
  }
  return runs;
}

export function canJoin(first: Weight, second: Weight): boolean {
  if (first instanceof QuantizedMatrix && second instanceof QuantizedMatrix)
    return (
      first.format === second.format && first.groupSize === second.groupSize && !first.order && !second.order
    );
  return (
    !(first instanceof QuantizedMatrix || second instanceof QuantizedMatrix) && first.dtype === second.dtype
  );
}

/** A copy with the rows of all the parts, or a view if there is only one. */
export function join(parts: readonly Weight[]): Weight {
  const first = parts[0]!;
  if (parts.length === 1) return first.slice(0);
  if (!(first instanceof QuantizedMatrix)) return cat(parts as Tensor[]);
  using bytes = cat((parts as QuantizedMatrix[]).map((part) => part.bytes));
  const { format, groupSize } = first;
  return new QuantizedMatrix(bytes, { format, groupSize, shape: [bytes.shape[0]!, first.shape[1]] });
}
