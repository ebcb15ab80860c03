import { KernelError } from "../base/errors.js";
import type { Tensor } from "../runtime/tensor/tensor.js";
import { createComposite } from "./composite.js";
import type { DeclaredLibrary, Library } from "./library.js";
import type { KernelMetadata } from "./metadata.js";
import { createOp, type Arguments, type Op } from "./op.js";
import type { Signatures } from "./signature.js";

/** What was loaded. */
export interface KernelSource {
  readonly repo: string;
  /** The build that was chosen: a Hub variant, or a built-in's prebuild for the default device. */
  readonly variant: string;
  readonly version?: number;
  /** The commit. */
  readonly revision?: string;
  readonly metadata: KernelMetadata;
}

export interface Kernel<
  Ops = Record<string, Op>,
  Run = (...inputs: Arguments) => Tensor,
> extends KernelSource {
  readonly ops: Ops;
  /** The main op's `run`. */
  readonly run: Run;
}

/** Later layers of signatures override earlier ones, op by op. */
export function combineSignatures(library: DeclaredLibrary, layers: readonly (Signatures | undefined)[]) {
  const given = [library.signatures, ...layers].filter((layer) => layer !== undefined);
  const [first, second] = library.ops.keys();
  return {
    signatures: new Map(given.flatMap((layer) => Object.entries(layer.ops))),
    main: given.findLast((layer) => layer.main)?.main ?? (second === undefined ? first : undefined),
  };
}

export function createKernel(
  source: KernelSource,
  library: Library,
  layers: readonly (Signatures | undefined)[],
  defaultDevice?: () => number,
): Kernel {
  const { signatures, main } = combineSignatures(library, layers);
  const ops = Object.create(null) as Record<string, Op>;
  for (const [name, native] of library.ops)
    ops[name] = createOp(name, native, signatures.get(name), defaultDevice);

  const lacks = (what: string): never => {
    throw new KernelError(
      "NO_SIGNATURE",
      `${source.repo} has no ${what}. Call one of \`kernel.ops\`: ${Object.keys(ops).join(", ")}.`,
    );
  };
  for (const [name, composite] of library.composites ?? [])
    ops[name] ??= createComposite(
      name,
      composite,
      (other) => ops[other] ?? lacks(`op "${other}", which ${name} needs`),
    );

  const noMain = () =>
    lacks(main === undefined ? "main op" : `op "${main}", which its signatures call the main one`);
  return { ...source, ops, run: ops[main ?? ""]?.run ?? noMain };
}
