import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { planRelink, readConstants, type Elf, type ElfImport, type RelinkOptions } from "../elf/index.js";
import { KernelError, messageOf } from "../../base/errors.js";
import { prebuildRoot } from "../../runtime/native/prebuilds.js";
import { compareVersions } from "../../base/version.js";
import type { Libtorch } from "../../hub/variants/host.js";
import { failingFunction, MissingImports } from "./missing-imports.js";
import { torchNative, type Operator } from "./native.js";
import { OLDEST_LIBTORCH, TORCH_STABLE_ABI } from "./versions.js";

const TORCH_LIBRARY = /^lib(torch|c10)(_cpu|_cuda|_python)?\.so$/;
const STABLE_FUNCTION = /^(aoti_)?torch_/;
/** A mangled name in one of libtorch's C++ namespaces. */
const CXX_SYMBOL = /^_Z[A-Z]*(2at|3c10|5torch|6caffe2)/;
/** A name that libstdc++ might define: a mangled one, or one of the C++ ABI's own. */
const CXX_RUNTIME_SYMBOL = /^(_Z|__cxa_)/;
/** Holds the libstdc++ functions that kernels import from libtorch. See `cmake/torch.cmake`. */
const CXX_SUPPORT = "libcxx_support.so";

export interface OpenBinary {
  readonly id: string;
  readonly operators: readonly Operator[];
}

export function usesTorch({ imports, needed }: Elf): boolean {
  return (
    needed.some((name) => TORCH_LIBRARY.test(name)) || imports.some(({ name }) => STABLE_FUNCTION.test(name))
  );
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
  const missing = new MissingImports(path, elf);
  for (;;) {
    const plan = planRelink(path, {
      bind: (name) => missing.functions.get(name) ?? relink.bind(name),
      drop: (name) => missing.libraries.has(name) || relink.drop(name),
    });
    try {
      return { id, operators: torchNative().torchOpen(id, path, plan, libtorch) };
    } catch (error) {
      const text = messageOf(error).replaceAll(/\/proc\/\d+\/fd\/\d+/g, () => path);
      if (!missing.learnFrom(text)) throw missing.explain(text);
    }
  }
}

/** The CUDA runtime is no part of the driver, so the package carries it. One that is loaded already is used. */
function openCudaRuntime({ needed }: Elf): void {
  for (const name of needed.filter((each) => /^libcudart\.so\.\d+$/.test(each))) {
    const carried = join(prebuildRoot(), name);
    if (existsSync(carried)) torchNative().openLibrary(carried);
  }
}

/** The ATen ops that a binary calls through the dispatcher. It names each in a string literal. */
function atenOpsOf(path: string, { imports }: Elf): string[] {
  if (!imports.some(({ name }) => name.includes("torch_call_dispatcher"))) return [];
  return (
    readConstants(path)
      .toString("latin1")
      .match(/(?<=\0)aten::\w+(?=\0)/g) ?? []
  );
}

/** The first function or ATen op that a stable-ABI binary uses and only the real libtorch has. */
export function needBeyondAddon(path: string, elf: Elf): string | undefined {
  const native = torchNative();
  const isFromTorch = (name: string) => STABLE_FUNCTION.test(name) || CXX_SYMBOL.test(name);
  return (
    elf.imports.find(({ name, weak }) => !weak && isFromTorch(name) && !native.torchShimFunction(name))
      ?.name ?? atenOpsOf(path, elf).find((name) => !native.torchSuppliesAtenOp(name))
  );
}

/** What stands in for libtorch where a stable-ABI binary imports from it. Other imports are the loader's. */
function stableImport(path: string, { name, weak, version, isData }: ElfImport): bigint | undefined {
  const native = torchNative();
  if (!STABLE_FUNCTION.test(name) && !CXX_SYMBOL.test(name)) {
    // Whatever the linker found in libstdc++ itself has a version.
    const fromLibtorch = CXX_RUNTIME_SYMBOL.test(name) && !version && !weak;
    return fromLibtorch
      ? native.torchNewerCxxSymbol(name, join(prebuildRoot(), CXX_SUPPORT))
      : native.torchReplacement(name);
  }
  const supplied = native.torchShimFunction(name);
  if (supplied || weak) return supplied;
  const reason =
    `which only libtorch has. node-kernels supplies part of the stable ABI, up to ${TORCH_STABLE_ABI.join(".")}. ` +
    "Use a newer node-kernels, or let the kernel load on libtorch (`node-kernels install libtorch`).";
  if (isData) throw new KernelError("LOAD_FAILED", `Cannot load ${path}: it needs ${name}, ${reason}`);
  return failingFunction(name, reason);
}

/** Loads a stable-ABI binary on the addon's own version of torch's C interface. */
export function openStable(path: string, elf: Elf): OpenBinary {
  const addresses = new Map(elf.imports.map((each) => [each.name, stableImport(path, each)]));
  openCudaRuntime(elf);
  return open(path, elf, { bind: (name) => addresses.get(name), drop: (name) => TORCH_LIBRARY.test(name) });
}

/** Loads a binary on the real libtorch, and that libtorch before it. */
export function openClassic(path: string, elf: Elf, libtorch: Libtorch, cuda: boolean): OpenBinary {
  if (!libtorch.folder || compareVersions(libtorch.version, OLDEST_LIBTORCH) < 0) {
    throw new KernelError(
      "LOAD_FAILED",
      `Cannot load ${path}: classic torch builds need libtorch ${OLDEST_LIBTORCH.join(".")} or newer, and this ` +
        `machine has ${libtorch.version.join(".")}. Install a newer torch.`,
    );
  }
  const relink: RelinkOptions = {
    bind: (name) => torchNative().torchReplacement(name),
    // The first defines nothing of torch, and would bring all of CUDA's libraries into a CPU kernel. The second
    // cannot load without Python.
    drop: (name) => name === "libtorch.so" || name === "libtorch_python.so",
  };
  return open(path, elf, relink, { folder: libtorch.folder, cuda });
}
