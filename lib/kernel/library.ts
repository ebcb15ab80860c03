import type { Callable } from "../runtime/native/binding.js";
import type { Parameter, Signatures } from "./signature.js";

export type ValueType = Pick<Parameter, "type" | "list" | "optional">;

/** One function of a binary. */
export interface NativeOp {
  /** If the binary declares them: their names, types and defaults. */
  readonly parameters?: readonly Parameter[];
  /** If the binary declares them. With a tensor among them, `run` needs no signature. */
  readonly returns?: readonly ValueType[];
  /** Whether it takes CPU tensors even in a CUDA variant. */
  readonly hasCpuCode?: boolean;
  /** The function for tensors on this device (an ordinal). Throws if it cannot run there. */
  bind(device: number): Callable;
}

/** A loaded binary, whatever its ABI. */
export interface Library {
  readonly ops: ReadonlyMap<string, NativeOp>;
  /** Signatures that the adapter knows for it, which those in its metadata and the caller's override. */
  readonly signatures?: Signatures;
}
