import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { parseFlavour, releasedFlavours, type CudaFlavour } from "../../lib/native/flavours.js";
import { packageRoot, toolchain } from "../../lib/toolchain/declaration.js";
import { ensureCudaRuntime, ensureProgram, ensureTvmFfi } from "../../lib/toolchain/tools.js";
import { capture, reportFetches, run } from "../shell.js";
import { writeSharedHeader } from "./shared-header.js";

export type Definitions = Record<string, string>;

/** `core`, `cpu`, or the name of a CUDA flavour. */
export type Target = string;

/** What differs between a developer's build and a release. */
export interface Profile {
  readonly platform: string;
  /** The folder of the build trees. */
  readonly trees: string;
  readonly output: string;
  /** Choose the compilers and their flags. */
  hostCompiler(): Promise<Definitions>;
  cudaCompiler(major: number): Promise<Definitions>;
}

async function commonDefinitions({ platform, output }: Profile): Promise<Definitions> {
  const tvmFfi = await ensureTvmFfi({ ...reportFetches, platform });
  // CMake itself reads these variables only when a tree is first configured.
  const launchers = ["C", "CXX", "CUDA"].map((language) => `CMAKE_${language}_COMPILER_LAUNCHER`);
  return {
    ...Object.fromEntries(launchers.map((name) => [name, process.env[name] ?? ""])),
    CMAKE_MAKE_PROGRAM: await ensureProgram("ninja", reportFetches),
    NK_OUTPUT_DIR: output,
    NK_TVM_FFI_INCLUDE_DIR: tvmFfi.includeDir,
    NK_TVM_FFI_LIBRARY: join(tvmFfi.libraryDir, "libtvm_ffi.so"),
  };
}

async function coreDefinitions({ platform }: Profile): Promise<Definitions> {
  const options = { ...reportFetches, platform };
  const carried = [join((await ensureTvmFfi(options)).libraryDir, "libtvm_ffi.so")];
  // Hub kernels link the shared CUDA runtime, which is no part of the driver.
  for (const { version } of toolchain.cuda) {
    const { libraryDir } = await ensureCudaRuntime(version[0], options);
    carried.push(join(libraryDir, `libcudart.so.${version[0]}`));
  }
  const { includeDir } = await ensureCudaRuntime(undefined, options);
  return { NK_CUDA_INCLUDE_DIR: includeDir, NK_CARRIED_LIBRARIES: carried.join(";") };
}

/** The target as nvcc spells it: `sm_90a`, or `compute_80` for PTX. */
export function architectureOf({ sm, ptx }: CudaFlavour): string {
  return ptx ? `compute_${sm}` : `sm_${sm}${toolchain.exactSm.includes(sm) ? "a" : ""}`;
}

function flavourDefinitions(major: number, wanted: Target[]): Definitions {
  // Declaring every released flavour lets builds of different ones share a tree without configuring again.
  const entries = [...new Set([...releasedFlavours(), ...wanted])]
    .flatMap((name) => parseFlavour(name) ?? [])
    .filter(({ cuda }) => cuda[0] === major)
    .map((flavour) => `${flavour.name}:${architectureOf(flavour)}`);
  return { NK_FLAVOURS: entries.join(";") };
}

async function buildTree(tree: string, definitions: Definitions, targets: Target[]): Promise<void> {
  const cmake = await ensureProgram("cmake", reportFetches);
  const flags = Object.entries(definitions).map(([key, value]) => `--CD${key}=${value}`);
  const args = ["configure", "--cmake-path", cmake, "--generator", "Ninja", "--out", tree, ...flags];

  const stamp = join(tree, "arguments.json");
  if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== JSON.stringify(args)) {
    // With another compiler, CMake would drop its cache midway and our definitions with it.
    for (const stale of [stamp, join(tree, "CMakeCache.txt")]) rmSync(stale, { force: true });
    capture(process.execPath, [join(packageRoot, "node_modules/cmake-js/bin/cmake-js"), ...args]);
    writeFileSync(stamp, JSON.stringify(args));
  }
  const jobs = process.env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism());
  run(cmake, ["--build", tree, "--parallel", jobs, "--target", ...targets]);
}

/** Brings these binaries up to date in the profile's output folder. */
export async function buildNative(profile: Profile, targets: Target[]): Promise<void> {
  if (targets.length === 0) return;
  const common = { ...(await commonDefinitions(profile)), ...(await profile.hostCompiler()) };
  const host = targets.filter((target) => !parseFlavour(target));
  if (host.length > 0) {
    writeSharedHeader(join(profile.trees, "host", "generated"));
    await buildTree(join(profile.trees, "host"), { ...common, ...(await coreDefinitions(profile)) }, host);
  }
  for (const major of toolchain.cuda.map(({ version }) => version[0])) {
    const wanted = targets.filter((target) => parseFlavour(target)?.cuda[0] === major);
    if (wanted.length === 0) continue;
    const cuda = { ...(await profile.cudaCompiler(major)), ...flavourDefinitions(major, wanted) };
    await buildTree(join(profile.trees, `cuda${major}`), { ...common, ...cuda }, wanted);
  }
}
