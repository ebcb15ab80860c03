/** Checks of single arguments, shared by the two ops. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { ATTENTION } from "../../runtime/native/kernel-constants.js";
import { formatShape } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";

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

/** Checks a count. Anything past `ATTENTION.unlimited`, `Infinity` included, is returned as `ATTENTION.unlimited`. */
export function countOf(name: string, value: unknown, least = 0): number {
  if (typeof value !== "number" || Math.floor(value) !== value || value < least)
    throw invalidArgument(name, `an integer of at least ${least}`, value);
  return Math.min(value, ATTENTION.unlimited);
}

export function blockSizeOf(value: number = ATTENTION.maskGranule): number {
  if (
    !Number.isInteger(value) ||
    value <= 0 ||
    value >= ATTENTION.unlimited ||
    value % ATTENTION.maskGranule !== 0
  )
    throw invalidArgument("blockSize", `a multiple of ${ATTENTION.maskGranule}`, value);
  return value;
}
