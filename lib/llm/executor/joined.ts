/** Matrices that multiply the same input are stored as consecutive rows of one, so that one product serves them all. */
import { cat } from "../../ops/index.js";
import { QuantizedMatrix } from "../../ops/quantized/matrix.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { Layer, Mixture, Parameter, Projection } from "../spec/spec.js";
import type { Weight } from "../spec/weights.js";

export const sharedInputProjections = (mixer: Layer["mixer"]["body"]): Projection[] =>
  mixer.kind === "attention"
    ? [mixer.query, mixer.key, mixer.value]
    : [mixer.input, mixer.gate, mixer.beta, mixer.step];

/** The parameters of a layer that are joined, as far as their formats allow. */
export function groupsOf({ mixer, feedForward: { body } }: Layer): Parameter[][] {
  const projections = sharedInputProjections(mixer.body);
  const groups = [projections.map(({ weight }) => weight), projections.flatMap(({ bias }) => bias ?? [])];
  return body.kind === "mixture" ? [...groups, ...expertMatrices(body)] : groups;
}

/** The gate matrix of every expert; likewise the up and the down matrices. */
export const expertMatrices = ({ experts }: Mixture): Parameter[][] =>
  (["gate", "up", "down"] as const).map((part) => experts.map((expert) => expert[part].weight));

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
    return QuantizedMatrix.canJoin([first, second]);
  return (
    !(first instanceof QuantizedMatrix || second instanceof QuantizedMatrix) && first.dtype === second.dtype
  );
}

/** A copy with the rows of all the parts, or a view if there is only one. */
export function join(parts: readonly Weight[]): Weight {
  const first = parts[0]!;
  if (parts.length === 1) return first.slice(0);
  if (!(first instanceof QuantizedMatrix)) return cat(parts as Tensor[]);
  const rows = parts.reduce((sum, part) => sum + part.shape[0], 0);
  return first.over(cat((parts as QuantizedMatrix[]).map((part) => part.bytes)), rows);
}
