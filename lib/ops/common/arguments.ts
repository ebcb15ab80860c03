/** The checks that ops share: tensor arguments, and the `out` option. */
import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { wrongDevice } from "../../kernel/values.js";
import { build } from "../../runtime/tensor/internals.js";
import { formatShape, sameShape, type Layout } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";

export interface OutOption {
  /** Receives the result and is returned. It has the result's shape, dtype and device, and may be an input. */
  out?: Tensor;
}

export function checkTensor(op: string, name: string, value: unknown): asserts value is Tensor {
  if (!(value instanceof Tensor)) throw invalidArgument(`Argument "${name}" of ${op}`, "a Tensor", value);
}

const ONLY_OUT = ["out"];

/** The `out` of an op's options, which may be left out. `known` lists all of the op's options. */
export function outOf(op: string, options: OutOption | undefined, known = ONLY_OUT): Tensor | undefined {
  if (options === undefined) return undefined;
  checkOptions(op, options, known);
  if (options.out !== undefined) checkTensor(op, "out", options.out);
  return options.out;
}

/** Throws unless `out` can hold a result of the layout `result`. Its strides are free. */
export function checkOut(op: string, out: Tensor, result: Layout): void {
  const { layout } = out;
  if (layout === result) return;
  const label = `Argument "out" of ${op}`;
  if (layout.device !== result.device) throw wrongDevice(label, out, result.device);
  if (layout.dtype !== result.dtype)
    throw new KernelError("DTYPE_MISMATCH", `${label} must be ${result.dtype.name}, but is ${out.dtype}.`);
  if (!sameShape(layout.shape, result.shape)) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `${label} must have shape ${formatShape(result.shape)}, but has ${formatShape(layout.shape)}.`,
    );
  }
}

/** Has `write` fill `out`, or else a new tensor of the layout `result`, which is freed if `write` throws. */
export function writeResult(
  op: string,
  result: Layout,
  out: Tensor | undefined,
  write: (target: Tensor) => void,
): Tensor {
  if (out === undefined) return build(result, write);
  checkOut(op, out, result);
  write(out);
  return out;
}
