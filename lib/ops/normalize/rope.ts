/** Rotary position embedding (RoPE). */
import { KernelError } from "../../base/errors.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { formatShape, type Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { checkTensor, outOf, writeResult, type OutOption } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import { FLOAT_DTYPES, tensorParameter } from "../common/lines.js";
import { cachePlans } from "../common/plan-cache.js";

export interface RopeOptions extends OutOption {
  /** Pairs up neighbours, as GPT-J does. By default element `i` pairs with `i + pairs`, as in Llama. */
  interleaved?: boolean;
}

const OPTIONS = ["interleaved", "out"];
/** The kernels count along the last dimension in 32 bits. */
const MAX_LENGTH = 2 ** 29;

const launch = builtinOp("rope", [
  tensorParameter("out", { role: "output", inPlace: "x" }),
  tensorParameter("x", { dtype: FLOAT_DTYPES }),
  tensorParameter("cos"),
  tensorParameter("sin", { like: "cos" }),
  { name: "interleaved", type: "bool" },
]);

const resultOf = cachePlans((x: Layout, cos: Layout) => {
  if (cos.dtype !== x.dtype && !(x.dtype.bytes === 2 && cos.dtype.name === "float32")) {
    throw new KernelError(
      "DTYPE_MISMATCH",
      `Argument "cos" of rope must have the dtype of x, or be float32 beside 16-bit floats. ` +
        `But it is ${cos.dtype.name}, and x is ${x.dtype.name}.`,
    );
  }
  const missing = x.shape.length - cos.shape.length;
  const length = x.shape.at(-1) ?? 0;
  const broadcasts = cos.shape
    .slice(0, -1)
    .every((size, dim) => size === 1 || size === x.shape[dim + missing]);
  if (missing < 0 || !broadcasts || 2 * (cos.shape.at(-1) ?? Infinity) > length || length > MAX_LENGTH) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `rope cannot rotate x of shape ${formatShape(x.shape)} by angles of shape ${formatShape(cos.shape)}. Their ` +
        "last size must be at most half that of x, itself at most 2^29, and the others must broadcast to x.",
    );
  }
  return x.packed();
});

/**
 * Rotates pairs of elements in the last dimension of `x`. The last dimension of `cos` and `sin` has an angle for each
 * pair, and their others broadcast to `x`. If there are too few pairs to cover `x`, its last elements are copied.
 */
export function rope<D extends DType>(
  x: Tensor<D>,
  cos: Tensor,
  sin: Tensor,
  options?: RopeOptions,
): Tensor<D> {
  checkTensor("rope", "x", x);
  checkTensor("rope", "cos", cos);
  return writeResult("rope", resultOf(x.layout, cos.layout), outOf("rope", options, OPTIONS), (target) =>
    launch(target, x, cos, sin, options?.interleaved ?? false),
  ) as Tensor<D>;
}
