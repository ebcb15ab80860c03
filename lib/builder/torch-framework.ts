// The compiler flags and libraries of a [torch] project. They are the ones that kernel-builder arrives at through
// torch's CMake package.
import { readFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { packageRoot } from "../base/declaration.js";
import { KernelError } from "../base/errors.js";
import { compareVersions, type Version } from "../base/version.js";
import type { NativeOp } from "../kernel/library.js";
import { readElf, readExports } from "../loaders/elf/index.js";
import { type LibtorchPart, libtorchSet } from "../toolchain/libtorch.js";
import { ensurePackages, type FetchOptions } from "../toolchain/packages.js";
import { runStep } from "./build-step.js";
import type { CudaCompiler } from "./compilers.js";
import type { DeclaredOps, Framework } from "./framework.js";
import type { Target } from "./targets.js";

/** Holds our `registration.h`. Its name lets `#include "../torch-ext/registration.h"` find that file too. */
const OWN_HEADERS = join(packageRoot, "include", "node_kernels", "torch-ext");
const FIRST_WITH_CXX20: Version = [2, 12];

/** TORCH_TARGET_VERSION has the major version in its top byte, and the minor one in the next. */
const targetVersion = ([major, minor]: Version) => `0x${((major << 8) | minor).toString(16)}000000000000`;

/** torch's C++ symbols change between releases, so a library that imports one is not on the stable ABI. */
function checkStableImports(library: string, torchLibraries: readonly string[], target: Target): void {
  const exported = new Set(torchLibraries.flatMap((path) => readExports(path)));
  const unstable = readElf(library)
    .imports.filter(({ name, version }) => !version && name.startsWith("_Z") && exported.has(name))
    .map(({ name }) => `\n  ${name}`);
  if (unstable.length === 0) return;
  throw new KernelError(
    "INVALID_PROJECT",
    `${target.name} uses symbols outside torch's stable ABI. Use only torch/csrc/stable and torch/headeronly, ` +
      `or remove stable-abi from build.toml.${unstable.join("")}`,
  );
}

/** A torch library registers its ops as it loads. That happens in another process, since a bad schema aborts. */
async function loadOps(library: string, target: Target, version: Version): Promise<DeclaredOps> {
  const script = join(packageRoot, "dist", "builder", "list-torch-ops.js");
  const step = {
    action: `load ${target.name}`,
    directory: dirname(library),
    program: process.execPath,
    args: [script, target.name, version.join(".")],
    inputs: [basename(library), script],
    output: "ops.json",
  };
  await runStep(step);
  return new Map(
    JSON.parse(await readFile(join(step.directory, step.output), "utf8")) as [string, NativeOp][],
  );
}

export async function torchFramework(
  target: Target,
  version: Version,
  cuda: CudaCompiler | undefined,
  options: FetchOptions,
): Promise<Framework> {
  const rootOf = async (part: LibtorchPart) =>
    join(await ensurePackages(libtorchSet(version, part), options), "torch");
  const librariesOf = async (part: LibtorchPart, names: string[]) => {
    const root = await rootOf(part);
    return names.map((name) => join(root, "lib", name));
  };
  const includeDir = join(await rootOf("headers"), "include");
  const folders = [OWN_HEADERS, includeDir, join(includeDir, "torch", "csrc", "api", "include")];
  const torchLibraries = [
    ...(await librariesOf("cpu", ["libtorch_cpu.so", "libc10.so"])),
    ...(cuda ? await librariesOf("cuda", ["libtorch_cuda.so", "libc10_cuda.so"]) : []),
  ];
  // Shared, so that the kernel and libtorch use one copy of the runtime.
  const cudaRuntime = cuda ? [join(cuda.libraryDir, "libcudart.so")] : [];
  return {
    nameMacro: "TORCH_EXTENSION_NAME",
    flags: [
      `-std=c++${compareVersions(version, FIRST_WITH_CXX20) < 0 ? 17 : 20}`,
      ...(cuda ? ["-DUSE_CUDA=1"] : []),
      ...(target.stableAbi ? [`-DTORCH_TARGET_VERSION=${targetVersion(target.stableAbi)}`] : []),
      ...folders.flatMap((folder) => ["-isystem", folder]),
    ],
    cudaFlags: ["--expt-relaxed-constexpr", "--expt-extended-lambda", "-DENABLE_FP8"],
    libraries: [...cudaRuntime, ...torchLibraries],
    readOps(library) {
      if (target.stableAbi) checkStableImports(library, torchLibraries, target);
      return loadOps(library, target, version);
    },
  };
}
