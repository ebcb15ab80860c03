/** Which GPU kernels a matrix product asks for. */
import { invalidArgument } from "../../base/arguments.js";

export interface PathOption {
  /** `"portable"` avoids the Hopper kernels, and uses those that run on every GPU. */
  path?: "auto" | "portable";
}

/** In the order of `Family` in cuda/ops/matmul/matmul.h, which describes them and a tiling's fields. */
export const FAMILIES = ["auto", "portable", "mma", "scalar", "dots", "persistent", "clustered"] as const;

export interface Tiling {
  family: (typeof FAMILIES)[number];
  rows: number;
  columns: number;
  splits: number;
  exclusive?: boolean;
  paired?: boolean;
  panels?: number;
}

/** A `path` that only the package's own code can give. */
export class InternalPath {
  constructor(readonly request: number) {}
}

/**
 * Promises that no kernel which may still be running writes the weight or the gate. The product then starts loading
 * them before the previous kernel has ended.
 */
export const CONSTANT_WEIGHTS = new InternalPath(256 ** 5) as unknown as "auto";

/** For tests and benchmarks: replaces the cost model's choice. */
export class ForcedTiling extends InternalPath {
  constructor(tiling: Tiling, hasConstantWeights = false) {
    const { family, rows, columns, splits, exclusive = false, paired = false, panels = 1 } = tiling;
    const details = +exclusive + 2 * +paired + 4 * panels;
    const bytes = [FAMILIES.indexOf(family), rows / 4, columns / 4, splits, details, +hasConstantWeights];
    super(bytes.reduceRight((packed, byte) => packed * 256 + byte));
  }
}

/** Encodes the `path` option as `Tiling::decode` reads it. */
export function requestOf(path: unknown = "auto"): number {
  if (path === "auto" || path === "portable") return FAMILIES.indexOf(path);
  if (path instanceof InternalPath) return path.request;
  throw invalidArgument("path", '"auto" or "portable"', path);
}
