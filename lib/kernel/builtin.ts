import { CPU, prebuildFor, resolveDevice, resolveGpu } from "../cuda/device.js";
import { KernelError } from "../errors.js";
import { native, type Callable } from "../native/binding.js";
import { createKernel, type Kernel } from "./kernel.js";
import type { NativeOp } from "./library.js";
import type { Signatures } from "./signature.js";

export const BUILTIN_PREFIX = "builtin:";

/** A kernel in the package's own kernel addons. */
export interface Builtin {
  /** One for each of its tvm-ffi functions. */
  readonly signatures: Signatures;
  /** Whether the `cpu` addon has it too. */
  readonly runsOnCpu?: boolean;
  /** Replaces ops or `run` with versions that do more in TypeScript. */
  wrap?(kernel: Kernel): Kernel<unknown, unknown>;
}

const BUILTINS = new Map<string, () => Promise<{ default: Builtin }>>([
  ["add-one", () => import("./builtins/add-one.js")],
  ["attention", () => import("../attention/builtin.js")],
  ["megakernel", () => import("../llm/ops.js")],
]);

export const builtinNames = (): string[] => [...BUILTINS.keys()].map((name) => BUILTIN_PREFIX + name);

/** `backend` only says which prebuild must exist: each call runs where its tensors are. */
export async function loadBuiltin(repo: string, backend: string | undefined): Promise<Kernel> {
  const name = repo.slice(BUILTIN_PREFIX.length);
  const load = BUILTINS.get(name);
  if (!load) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `There is no ${repo}. The built-in kernels are ${builtinNames().join(", ")}.`,
    );
  }
  const builtin = (await load()).default;
  const device = builtin.runsOnCpu ? resolveDevice(backend, repo) : resolveGpu(backend, repo);

  const opFor = (op: string): NativeOp => {
    const bound = new Map<number, Callable>();
    return {
      bind(on) {
        if (on === CPU && !builtin.runsOnCpu) {
          throw new KernelError(
            "DEVICE_MISMATCH",
            `${repo} needs tensors on a GPU. Move them with \`.to("cuda")\`.`,
          );
        }
        if (!bound.has(on)) bound.set(on, native().tvmFfiFunction(prebuildFor(on).path, op, true));
        return bound.get(on)!;
      },
    };
  };
  const metadata = {
    name,
    id: repo,
    version: 1,
    license: "Apache-2.0",
    "python-depends": [],
    backend: { type: device === CPU ? "cpu" : "cuda" },
  };
  const ops = new Map(Object.keys(builtin.signatures.ops).map((op) => [op, opFor(op)]));
  const kernel = createKernel({ repo, variant: prebuildFor(device).flavour, version: 1, metadata }, { ops }, [
    builtin.signatures,
  ]);
  return (builtin.wrap?.(kernel) ?? kernel) as Kernel;
}
