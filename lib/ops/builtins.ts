/** The built-in kernels by name. Each is imported on first use. */
import { KernelError } from "../base/errors.js";
import { BUILTIN_PREFIX, createBuiltin, type Builtin } from "../kernel/builtin.js";
import type { Kernel } from "../kernel/kernel.js";

const BUILTINS = new Map<string, () => Promise<{ default: Builtin }>>([
  ["add-one", () => import("./add-one.js")],
  ["attention", () => import("./attention/builtin.js")],
  ["megakernel", () => import("./megakernel.js")],
]);

const builtinNames = (): string[] => [...BUILTINS.keys()].map((name) => BUILTIN_PREFIX + name);

export async function loadBuiltin(repo: string, backend: string | undefined): Promise<Kernel> {
  const name = repo.slice(BUILTIN_PREFIX.length);
  const load = BUILTINS.get(name);
  if (!load) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `There is no ${repo}. The built-in kernels are ${builtinNames().join(", ")}.`,
    );
  }
  return createBuiltin(name, (await load()).default, backend);
}
