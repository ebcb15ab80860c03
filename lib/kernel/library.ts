import type { Callable } from "../runtime/native/binding.js";
import type { Op } from "./op.js";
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
  /** How the op differs from the one that the loader's signature was written for, if that no longer fits. */
  readonly change?: string;
  /** The function for tensors on this device (an ordinal). Throws if it cannot run there. */
  bind(device: number): Callable;
}

/** An op that calls others of its kernel. Tensors that it makes and does not return are freed. */
export interface Composite {
  readonly parameters: readonly Parameter[];
  readonly returns: readonly ValueType[];
  /** Takes an object with one value for each parameter. */
  readonly body: (named: never, op: (name: string) => Op) => unknown;
}

/** A loaded binary, whatever its ABI. */
export interface Library {
  readonly ops: ReadonlyMap<string, NativeOp>;
  readonly composites?: ReadonlyMap<string, Composite>;
  /** The loader's own signatures for this binary. Those in its metadata, and the caller's, override them. */
  readonly signatures?: Signatures;
}

/** What a binary says of itself, which is known without loading it. */
export type DeclaredLibrary = Omit<Library, "ops"> & {
  readonly ops: ReadonlyMap<string, Omit<NativeOp, "bind">>;
};
