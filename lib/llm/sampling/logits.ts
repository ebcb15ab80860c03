import { KernelError } from "../../base/errors.js";
import type { DType } from "../../runtime/tensor/dtype.js";

export function notFiniteError(position: number, dtype: DType): KernelError {
  const cause = dtype === "float16" ? "overflows float16, or has damaged weights" : "has damaged weights";
  return new KernelError(
    "KERNEL_FAILED",
    `The logits at position ${position} are not finite: the model ${cause}.`,
  );
}

export const noneAllowedError = (): KernelError =>
  new KernelError("INVALID_ARGUMENT", "The answer's constraint allows no token here.");
