import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { parseFlavour, releasedFlavours, type CudaFlavour } from "../../lib/runtime/native/flavours.js";
import { packageRoot, toolchain } from "../../lib/base/declaration.js";
import { ensureCudaRuntime, ensureProgram, ensureTvmFfi } from "../../lib/toolchain/tools.js";
import { kernelSourcesHash, writePack } from "./pack.js";
import { capture, reportFetches, run } from "../shell.js";
import { writeSharedHeaders } from "./shared-header.js";

export type Definitions = Record<string, string>;

/** What differs between a developer's build and a release. */
export interface Profile {
  readonly platform: string;
  /** The folder of the build trees. */
  readonly trees: string;
  /** Where the host binaries go. */
  readonly output: string;
  /** Brotli's quality for the packs. */
  readonly packQuality: number;
  /** Choose the compilers and their flags. */
  hostCompiler(): Promise<Definitions>;
  cudaCompiler(major: number): Promise<Definitions>;
}

async function commonDefinitions(profile: Profile): Promise<Definitions> {
  // CMake itself reads these variables only when a tree is first configured.
  const launchers = ["C", "CXX", "CUDA"].map((language) => `CMAKE_${language}_COMPILER_LAUNCHER`);
  return {
    ...Object.fromEntries(launchers.map((name) => [name, process.env[name] ?? ""])),
    CMAKE_MAKE_PROGRAM: await ensureProgram("ninja", reportFetches),
    NK_TVM_FFI_INCLUDE_DIR: (await ensureTvmFfi({ ...reportFetches, platform: profile.platform })).includeDir,
    ...(await profile.hostCompiler()),
  };
}

/** The libraries that go into a platform's prebuild unchanged, for other people's kernels. */
async function carriedLibraries(platform: string): Promise<string[]> {
  const options = { ...reportFetches, platform };
  const tvmFfi = (await ensureTvmFfi(options)).libraryDir;
  if (toolchain.platforms[platform]!.os === "windows") return [join(tvmFfi, "tvm_ffi.dll")];
  const carried = [join(tvmFfi, "libtvm_ffi.so")];
  // Hub kernels link the shared CUDA runtime, which is no part of the driver.
  for (const { version } of toolchain.cuda) {
    const { libraryDir } = await ensureCudaRuntime(version[0], options);
    carried.push(join(libraryDir, `libcudart.so.${version[0]}`));
  }
  return carried;
}

async function coreDefinitions({ platform, output }: Profile): Promise<Definitions> {
  return {
    NK_OUTPUT_DIR: output,
    NK_KERNEL_SOURCES: kernelSourcesHash(),
    // The headers are the same for every platform.
    NK_CUDA_INCLUDE_DIR: (await ensureCudaRuntime(undefined, reportFetches)).includeDir,
    NK_CARRIED_LIBRARIES: (await carriedLibraries(platform)).join(";"),
  };
}

/** The target as nvcc spells it: `sm_90a`, or `compute_80` for PTX. */
export function architectureOf({ sm, ptx, suffix }: CudaFlavour): string {
  return ptx ? `compute_${sm}` : `sm_${sm}${suffix ?? ""}`;
}

/** The packs that hold these flavours, each once. */
export function packsOf(flavours: readonly string[]): CudaFlavour[] {
  return [...new Set(flavours.map((name) => parseFlavour(name)!.pack))].map((pack) => parseFlavour(pack)!);
}

async function buildTree(tree: string, definitions: Definitions, targets: string[]): Promise<void> {
  const cmake = await ensureProgram("cmake", reportFetches);
  const flags = Object.entries(definitions).map(([key, value]) => `--CD${key}=${value}`);
  const args = ["configure", "--cmake-path", cmake, "--generator", "Ninja", "--out", tree, ...flags];

  writeSharedHeaders(join(tree, "generated"));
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

/** Brings the core addon, and the libraries that it carries, up to date in the profile's output folder. */
export async function buildHost(profile: Profile): Promise<void> {
  const definitions = { ...(await commonDefinitions(profile)), ...(await coreDefinitions(profile)) };
  await buildTree(join(profile.trees, "host"), definitions, ["core"]);
}

/** Brings the packs of these flavours up to date in `prebuilds/device`. */
export async function buildPacks(profile: Profile, flavours: readonly string[]): Promise<void> {
  for (const major of toolchain.cuda.map(({ version }) => version[0])) {
    const ofToolkit = (names: readonly string[]) => packsOf(names).filter(({ cuda }) => cuda[0] === major);
    const wanted = ofToolkit(flavours).map(({ name }) => name);
    if (wanted.length === 0) continue;
    // Declaring every released pack lets builds of different ones share a tree without configuring again.
    const declared = ofToolkit([...releasedFlavours(), ...flavours]);
    const definitions = {
      ...(await commonDefinitions(profile)),
      ...(await profile.cudaCompiler(major)),
      NK_PACKS: declared.map((pack) => `${pack.name}:${architectureOf(pack)}`).join(";"),
    };
    const tree = join(profile.trees, `cuda${major}`);
    await buildTree(tree, definitions, wanted);
    for (const name of wanted) await writePack(tree, name, profile.packQuality);
  }
}
