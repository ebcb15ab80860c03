/** Checks of single arguments, shared by the two ops. */
import { invalidArgument } from "../arguments.js";
import { KernelError } from "../errors.js";
import { formatShape } from "../tensor/layout.js";
import { Tensor } from "../tensor/tensor.js";

/** `kUnlimited` in `cuda/ops/attention/attention.h`: lengths stay below it, and a window this wide has no limit. */
export const UNLIMITED = 2 ** 29;
const MASK_GRANULE = 128;

export function checkTensor(name: string, value: unknown): asserts value is Tensor {
  if (!(value instanceof Tensor)) throw invalidArgument(name, "a Tensor", value);
}

export const wrongShape = (name: string, tensor: Tensor, needed: string): KernelError =>
  new KernelError(
    "SHAPE_MISMATCH",
    `${name} must have ${needed}, but has shape ${formatShape(tensor.shape)}.`,
  );

export function flagOf(name: string, value: unknown = false): boolean {
  if (typeof value !== "boolean") throw invalidArgument(name, "true or false", value);
  return value;
}

/** Checks a count. Anything past `UNLIMITED`, `Infinity` included, is returned as `UNLIMITED`. */
export function countOf(name: string, value: unknown, least = 0): number {
  if (typeof value !== "number" || Math.floor(value) !== value || value < least)
    throw invalidArgument(name, `an integer of at least ${least}`, value);
  return Math.min(value, UNLIMITED);
}

export function blockSizeOf(value: number = MASK_GRANULE): number {
  if (!Number.isInteger(value) || value <= 0 || value >= UNLIMITED || value % MASK_GRANULE !== 0)
    throw invalidArgument("blockSize", `a multiple of ${MASK_GRANULE}`, value);
  return value;
}
