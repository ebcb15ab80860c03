import type { Callable } from "../runtime/native/binding.js";
import type { Parameter, Signatures } from "./signature.js";

export type ValueType = Pick<Parameter, "type" | "list" | "optional">;

/** One function of a binary. */
export interface NativeOp {
  /** The parameters' names, types and defaults, if the binary declares them. */
  readonly parameters?: readonly Parameter[];
  /** The return types, if the binary declares them. If one is a tensor, `run` needs no signature. */
  readonly returns?: readonly ValueType[];
  /** Whether it takes CPU tensors even in a CUDA variant. */
  readonly hasCpuCode?: boolean;
  /** The function for tensors on this device (an ordinal). Throws if it cannot run there. */
  bind(device: number): Callable;
}

/** A loaded binary, whatever its ABI. */
export interface Library {
  readonly ops: ReadonlyMap<string, NativeOp>;
  /** The loader's own signatures for this binary. Those in its metadata, and the caller's, override them. */
  readonly signatures?: Signatures;
}
