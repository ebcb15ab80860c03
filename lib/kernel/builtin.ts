import { flavourOf } from "../runtime/device/builtin-code.js";
import { CPU, resolveDevice, resolveGpu } from "../runtime/device/device.js";
import { KernelError } from "../base/errors.js";
import { native } from "../runtime/native/binding.js";
import { createKernel, type Kernel } from "./kernel.js";
import type { NativeOp } from "./library.js";
import type { Signatures } from "./signature.js";

export const BUILTIN_PREFIX = "builtin:";

/** A kernel whose ops are part of the core addon. */
export interface Builtin {
  /** One for each of its ops. */
  readonly signatures: Signatures;
  readonly runsOnCpu?: boolean;
  /** Replaces ops or `run` with versions that do more in TypeScript. */
  wrap?(kernel: Kernel): Kernel<unknown, unknown>;
}

/** What `kernel.variant` is for a built-in kernel on this device. Throws if no pack fits the GPU. */
const builtinVariant = (device: number): string => (device === CPU ? "cpu" : flavourOf(device).name);

/** `backend` only says which device must be able to run it: each call runs where its tensors are. */
export function createBuiltin(name: string, builtin: Builtin, backend: string | undefined): Kernel {
  const repo = BUILTIN_PREFIX + name;
  const device = builtin.runsOnCpu ? resolveDevice(backend, repo) : resolveGpu(backend, repo);

  const opFor = (op: string): NativeOp => ({
    bind(on) {
      if (on !== CPU || builtin.runsOnCpu) return native().builtins[op]!;
      throw new KernelError(
        "DEVICE_MISMATCH",
        `${repo} needs tensors on a GPU. Move them with \`.to("cuda")\`.`,
      );
    },
  });
  const metadata = {
    name,
    id: repo,
    version: 1,
    license: "Apache-2.0",
    "python-depends": [],
    backend: { type: device === CPU ? "cpu" : "cuda" },
  };
  const ops = new Map(Object.keys(builtin.signatures.ops).map((op) => [op, opFor(op)]));
  const kernel = createKernel({ repo, variant: builtinVariant(device), version: 1, metadata }, { ops }, [
    builtin.signatures,
  ]);
  return (builtin.wrap?.(kernel) ?? kernel) as Kernel;
}
