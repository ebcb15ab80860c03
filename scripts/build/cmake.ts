import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { parseFlavour, releasedFlavours, type CudaFlavour } from "../../lib/native/flavours.js";
import { hostPlatform, packageRoot, toolchain } from "../../lib/toolchain/declaration.js";
import { ensureCudaRuntime, ensureNvcc, ensureProgram, ensureTvmFfi } from "../../lib/toolchain/tools.js";
import { capture, reportFetches, run } from "../shell.js";

type Definitions = Record<string, string>;

/** `core`, `cpu`, or the name of a CUDA flavour. */
export type Target = string;

async function commonDefinitions(): Promise<Definitions> {
  const tvmFfi = await ensureTvmFfi(reportFetches);
  // CMake itself reads these variables only when a tree is first configured.
  const launchers = ["C", "CXX", "CUDA"].map((language) => `CMAKE_${language}_COMPILER_LAUNCHER`);
  return {
    ...Object.fromEntries(launchers.map((name) => [name, process.env[name] ?? ""])),
    CMAKE_MAKE_PROGRAM: await ensureProgram("ninja", reportFetches),
    NK_OUTPUT_DIR: join(packageRoot, "prebuilds", hostPlatform),
    NK_TVM_FFI_INCLUDE_DIR: tvmFfi.includeDir,
    NK_TVM_FFI_LIBRARY: join(tvmFfi.libraryDir, "libtvm_ffi.so"),
  };
}

async function hostDefinitions(): Promise<Definitions> {
  const carried = [join((await ensureTvmFfi(reportFetches)).libraryDir, "libtvm_ffi.so")];
  // Hub kernels link the shared CUDA runtime, which is no part of the driver.
  for (const { version } of toolchain.cuda) {
    const { libraryDir } = await ensureCudaRuntime(version[0], reportFetches);
    carried.push(join(libraryDir, `libcudart.so.${version[0]}`));
  }
  const { includeDir } = await ensureCudaRuntime(undefined, reportFetches);
  return { NK_CUDA_INCLUDE_DIR: includeDir, NK_CARRIED_LIBRARIES: carried.join(";") };
}

function describeFlavour({ name, sm, ptx }: CudaFlavour): string {
  if (ptx) return `${name}:${sm}:compute`;
  return `${name}:${sm}${toolchain.exactSm.includes(sm) ? "a" : ""}:sm`;
}

async function cudaDefinitions(major: number, wanted: Target[]): Promise<Definitions> {
  // Declaring every released flavour lets builds of different ones share a tree without configuring again.
  const flavours = [...new Set([...releasedFlavours(), ...wanted])]
    .flatMap((name) => parseFlavour(name) ?? [])
    .filter(({ cuda }) => cuda[0] === major);
  return {
    CMAKE_CUDA_COMPILER: (await ensureNvcc(major, reportFetches)).path,
    NK_CUDA_MAJOR: String(major),
    NK_FLAVOURS: flavours.map(describeFlavour).join(";"),
  };
}

async function buildTree(name: string, definitions: Definitions, targets: Target[]): Promise<void> {
  const tree = join(packageRoot, "build", name);
  const cmake = await ensureProgram("cmake", reportFetches);
  const all = { ...(await commonDefinitions()), ...definitions };
  const flags = Object.entries(all).map(([key, value]) => `--CD${key}=${value}`);
  const args = ["configure", "--cmake-path", cmake, "--generator", "Ninja", "--out", tree, ...flags];

  const stamp = join(tree, "arguments.json");
  if (!existsSync(stamp) || readFileSync(stamp, "utf8") !== JSON.stringify(args)) {
    // With another compiler, CMake would drop its cache midway and our definitions with it.
    for (const stale of [stamp, join(tree, "CMakeCache.txt")]) rmSync(stale, { force: true });
    capture(process.execPath, [join(packageRoot, "node_modules/cmake-js/bin/cmake-js"), ...args]);
    writeFileSync(stamp, JSON.stringify(args));
  }
  const jobs = process.env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism());
  // The base folder lets ccache share its results between checkouts.
  const env = { CCACHE_BASEDIR: packageRoot, ...process.env };
  run(cmake, ["--build", tree, "--parallel", jobs, "--target", ...targets], { env });
}

/** Brings these binaries under `prebuilds/` up to date. */
export async function buildNative(targets: Target[]): Promise<void> {
  const host = targets.filter((target) => !parseFlavour(target));
  if (host.length > 0) await buildTree("host", await hostDefinitions(), host);
  for (const { version } of toolchain.cuda) {
    const wanted = targets.filter((target) => parseFlavour(target)?.cuda[0] === version[0]);
    if (wanted.length === 0) continue;
    await buildTree(`cuda${version[0]}`, await cudaDefinitions(version[0], wanted), wanted);
  }
}
