import type { NativeOp } from "../kernel/library.js";

/** A library's ops by name, each with the parameters and results that the library itself declares, if any. */
export type DeclaredOps = ReadonlyMap<string, Pick<NativeOp, "parameters" | "returns">>;

/** What tvm-ffi or torch adds to the build of one variant. */
export interface Framework {
  /** The macro that tells the sources their library's name. */
  readonly nameMacro: string;
  /** For every source file. */
  readonly flags: readonly string[];
  /** For `.cu` files. */
  readonly cudaFlags: readonly string[];
  /** The framework's own libraries, and the CUDA runtime. */
  readonly libraries: readonly string[];
  /** The ops of the linked library. Throws if it has none, or could not be loaded. */
  readOps(library: string): Promise<DeclaredOps>;
}
