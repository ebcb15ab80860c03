import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { explainLoadFailure, planRelink, type Elf, type RelinkOptions } from "../elf/index.js";
import { KernelError, messageOf } from "../errors.js";
import { prebuildRoot } from "../native/prebuilds.js";
import { compareVersions, type Host } from "../variants/host.js";
import { torchNative, type Operator } from "./native.js";
import { OLDEST_LIBTORCH, TORCH_STABLE_ABI } from "./versions.js";

const TORCH_LIBRARY = /^lib(torch|c10)(_cpu|_cuda)?\.so$/;
const STABLE_FUNCTION = /^(aoti_)?torch_/;
/** A mangled name in one of libtorch's C++ namespaces. */
const CXX_SYMBOL = /^_Z[A-Z]*(2at|3c10|5torch|6caffe2)/;

export interface OpenBinary {
  readonly id: string;
  readonly operators: readonly Operator[];
}

export function usesTorch({ imports, needed }: Elf): boolean {
  return (
    needed.some((name) => TORCH_LIBRARY.test(name)) || imports.some(({ name }) => STABLE_FUNCTION.test(name))
  );
}

function listed(names: readonly string[]): string {
  return names.slice(0, 8).join(", ") + (names.length > 8 ? ` and ${names.length - 8} more` : "");
}

function open(
  path: string,
  elf: Elf,
  relink: RelinkOptions,
  libtorch?: { folder: string; cuda: boolean },
): OpenBinary {
  // Links to one file are one library: libtorch refuses to register its ops twice.
  const { dev, ino, size, mtimeMs } = statSync(path);
  const id = [dev, ino, size, mtimeMs, libtorch?.folder].join();
  const plan = planRelink(path, relink);
  try {
    return { id, operators: torchNative().torchOpen(id, path, plan, libtorch) };
  } catch (error) {
    throw explainLoadFailure(
      path,
      elf,
      messageOf(error).replaceAll(/\/proc\/\d+\/fd\/\d+/g, () => path),
    );
  }
}

/** The CUDA runtime is no part of the driver, so the package carries it. One that is loaded already is used. */
function openCudaRuntime({ needed }: Elf): void {
  for (const name of needed.filter((each) => /^libcudart\.so\.\d+$/.test(each))) {
    const carried = join(prebuildRoot(), name);
    if (existsSync(carried)) torchNative().openLibrary(carried);
  }
}

/** Loads a stable-ABI binary on the addon's own version of torch's C interface. */
export function openStable(path: string, elf: Elf): OpenBinary {
  const native = torchNative();
  const shim = (name: string) => (STABLE_FUNCTION.test(name) ? native.torchShimFunction(name) : undefined);
  const missing = elf.imports
    .filter(
      ({ name, weak }) => !weak && (CXX_SYMBOL.test(name) || (STABLE_FUNCTION.test(name) && !shim(name))),
    )
    .map(({ name }) => name);
  if (missing.length > 0) {
    throw new KernelError(
      "LOAD_FAILED",
      `Cannot load ${path}: it needs ${listed(missing)} from libtorch. node-kernels supplies the tensor, stream ` +
        `and registration functions of the stable ABI up to ${TORCH_STABLE_ABI.join(".")}, and not these. ` +
        "Use a newer node-kernels, or a classic torch build of the kernel with libtorch.",
    );
  }
  openCudaRuntime(elf);
  return open(path, elf, {
    bind: (name) => shim(name) ?? native.torchReplacement(name),
    drop: (name) => TORCH_LIBRARY.test(name),
  });
}

/** Loads a classic binary, and before it the user's libtorch. */
export function openClassic(path: string, elf: Elf, libtorch: Host["libtorch"], cuda: boolean): OpenBinary {
  if (!libtorch?.folder || compareVersions(libtorch.version, OLDEST_LIBTORCH) < 0) {
    throw new KernelError(
      "LOAD_FAILED",
      `Cannot load ${path}: classic torch builds need libtorch ${OLDEST_LIBTORCH.join(".")} or newer, and this ` +
        `machine has ${libtorch?.version.join(".") ?? "none"}. Install a newer torch.`,
    );
  }
  const relink: RelinkOptions = {
    bind: (name) => torchNative().torchReplacement(name),
    // It defines nothing of torch, and would bring all of CUDA's libraries into a CPU kernel.
    drop: (name) => name === "libtorch.so",
  };
  return open(path, elf, relink, { folder: libtorch.folder, cuda });
}
