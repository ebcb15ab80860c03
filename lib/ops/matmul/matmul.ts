import { KernelError } from "../../base/errors.js";
import type { Parameter } from "../../kernel/signature.js";
import { formatShape, Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { checkTensor, outOf, writeResult, type OutOption } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import { cachePlans } from "../common/plan-cache.js";
import { requestOf, type PathOption } from "./request.js";

export interface MatmulOptions extends OutOption, PathOption {}

export const STRIDED = { type: "tensor", layout: "strided" } as const;
export const PRODUCT_DTYPES: Parameter["dtype"] = ["float32", "float16", "bfloat16"];

const launch = builtinOp("matmul", [
  { name: "out", ...STRIDED, role: "inout", dtypeOf: "a" },
  { name: "a", ...STRIDED, dtype: PRODUCT_DTYPES },
  { name: "b", ...STRIDED, dtypeOf: "a" },
  { name: "request", type: "int" },
]);

const resultOf = cachePlans((a: Layout, b: Layout) => {
  const refuse = (reason: string) =>
    new KernelError(
      "SHAPE_MISMATCH",
      `matmul cannot multiply ${formatShape(a.shape)} by ${formatShape(b.shape)}: ${reason}.`,
    );
  if (a.shape.length === 0 || b.shape.length === 0) throw refuse("each needs at least one dimension");
  const isVector = b.shape.length === 1;
  const [columns, rows] = [a.shape.at(-1)!, b.shape.at(isVector ? -1 : -2)!];
  if (columns !== rows) throw refuse(`the first has ${columns} columns, but the second has ${rows} rows`);
  const batch: number[] = [];
  for (let back = Math.max(a.shape.length, b.shape.length); back > 2; back--) {
    const [left, right] = [a.shape.at(-back) ?? 1, b.shape.at(-back) ?? 1];
    if (left !== right && left !== 1 && right !== 1)
      throw refuse(`the batch sizes ${left} and ${right} differ, and neither is 1`);
    batch.push(left === 1 ? right : left);
  }
  return Layout.of(a.device, a.dtype, batch.concat(a.shape.slice(-2, -1), isVector ? [] : b.shape.slice(-1)));
});

const OPTIONS = ["out", "path"];

/**
 * The matrix product over the last two dimensions, with the others broadcast. A vector counts as a row on the
 * left and as a column on the right. Both tensors are float32, float16 or bfloat16.
 */
export function matmul(a: Tensor, b: Tensor, options?: MatmulOptions): Tensor {
  checkTensor("matmul", "a", a);
  checkTensor("matmul", "b", b);
  const out = outOf("matmul", options, OPTIONS);
  const request = requestOf(options?.path);
  return writeResult("matmul", resultOf(a.layout, b.layout), out, (target) => launch(target, a, b, request));
}
