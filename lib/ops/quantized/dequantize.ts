import { invalidArgument } from "../../base/arguments.js";
import { dtypeInfo, type DType } from "../../runtime/tensor/dtype.js";
import { build } from "../../runtime/tensor/internals.js";
import { assertShape, Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { outOf, writeResult, type OutOption } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import { packedArguments, packedParameters, QuantizedMatrix } from "./matrix.js";

export interface DequantizeOptions extends OutOption {
  /** float32, which holds the exact values and is the default, or float16 or bfloat16. */
  dtype?: DType;
}

const OPTIONS = ["dtype", "out"];
const RESULT_DTYPES: readonly DType[] = ["float32", "float16", "bfloat16"];

const launcher = (op: string) =>
  builtinOp(
    "dequantize",
    [
      { name: "out", type: "tensor", role: "inout" },
      { name: "ids", type: "tensor", dtype: ["int64", "int32"], optional: true },
      { name: "rows", type: "int" },
      ...packedParameters({ name: "weight", type: "tensor" }),
    ],
    op,
  );
const LAUNCHERS = { dequantize: launcher("dequantize"), embedding: launcher("embedding") };

/** The rows that `ids` names, or all of them. */
export function unpackRows(
  op: keyof typeof LAUNCHERS,
  weight: QuantizedMatrix,
  ids: Tensor | null,
  options: DequantizeOptions | undefined,
): Tensor {
  const out = outOf(op, options, OPTIONS);
  const dtype = options?.dtype ?? out?.dtype ?? "float32";
  if (!RESULT_DTYPES.includes(dtype))
    throw invalidArgument("dtype", `one of ${RESULT_DTYPES.join(", ")}`, dtype);
  const shape = ids ? [...ids.shape, weight.shape[1]] : weight.shape;
  assertShape(shape);
  const result = Layout.of(weight.layout.device, dtypeInfo(dtype), shape);
  const write = (target: Tensor) => LAUNCHERS[op](target, ids, weight.shape[0], ...packedArguments(weight));
  return writeResult(op, result, out, (target) => {
    if (target.isContiguous) return write(target);
    using contiguous = build(result, write);
    return target.copyFrom(contiguous);
  });
}

/** The values of a quantised matrix, as a plain tensor of its shape. */
export function dequantize(weight: QuantizedMatrix, options?: DequantizeOptions): Tensor {
  if (!(weight instanceof QuantizedMatrix))
    throw invalidArgument('Argument "weight" of dequantize', "a QuantizedMatrix", weight);
  return unpackRows("dequantize", weight, null, options);
}
