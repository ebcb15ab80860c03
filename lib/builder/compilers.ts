import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import which from "which";
import { KernelError } from "../base/errors.js";
import type { FetchOptions } from "../toolchain/packages.js";
import { ensurePortableCompiler } from "../toolchain/portable-compiler.js";
import { ensureNvcc, installedNvccs, type Library, type Nvcc } from "../toolchain/tools.js";
import type { Version } from "../base/version.js";
import { runTool } from "./build-step.js";

export interface HostCompiler {
  readonly path: string;
  /** The C++ runtime's link arguments. */
  readonly runtime: readonly string[];
}

export interface CudaCompiler {
  readonly path: string;
  /** What C++ files need in order to include CUDA's headers. */
  readonly includeFlags: readonly string[];
  /** Holds the CUDA runtime. */
  readonly libraryDir: string;
  /** The architectures that it knows: 90 is compute capability 9.0. */
  readonly architectures: readonly number[];
}

const installedCompiler = (path: string): HostCompiler => ({
  path: resolve(path),
  runtime: ["-lstdc++", "-lm"],
});

/** The `chosen` compiler, or else the pinned one, whose output passes manylinux_2_28. */
export async function hostCompiler(chosen: string | undefined, options: FetchOptions): Promise<HostCompiler> {
  const installed = await which(chosen ?? "c++", { nothrow: true });
  if (chosen !== undefined) {
    if (installed) return installedCompiler(installed);
    throw new KernelError("NO_TOOLCHAIN", `There is no C++ compiler ${JSON.stringify(chosen)}.`);
  }
  try {
    const { cxx, linkArguments } = await ensurePortableCompiler(options);
    // libgcc's helpers, such as those for _Float16, are copied in, because an old system's libgcc_s lacks them.
    return { path: cxx, runtime: [...linkArguments, "-lgcc"] };
  } catch (error) {
    // The system's compiler also makes a working kernel. `build` warns if that needs too new a glibc.
    if (!installed || !(error instanceof KernelError) || error.code !== "NO_TOOLCHAIN") throw error;
    options.onProgress?.(`${error.message}\nUsing ${installed} instead.`);
    return installedCompiler(installed);
  }
}

/** Where a toolkit keeps its headers and `libcudart_static.a`. Layouts differ, so nvcc is asked. */
async function toolkitOf(nvcc: Nvcc, host: HostCompiler): Promise<Library> {
  // Even a dry run starts the host compiler, and the machine may have no `gcc` of its own.
  const commands = await runTool("start nvcc", nvcc.path, [
    "-ccbin",
    host.path,
    "--dryrun",
    "--link",
    "none.o",
  ]);
  const named = (flag: string) =>
    [...commands.matchAll(new RegExp(`"${flag}([^"]+)"`, "g"))].map(([, path]) => path);
  const holding = (folders: (string | undefined)[], file: string) => {
    const folder = folders.find((candidate) => candidate && existsSync(join(candidate, file)));
    if (folder) return resolve(folder);
    throw new KernelError(
      "NO_TOOLCHAIN",
      `The CUDA toolkit of ${nvcc.path} has no ${file}. Install all of it.`,
    );
  };
  return {
    // A Linux distribution's toolkit keeps its files among the system's, and names only its stubs folder.
    includeDir: holding([...named("-I"), "/usr/include"], "cuda_runtime.h"),
    libraryDir: holding(
      named("-L").flatMap((folder) => [folder, `${folder}/..`]),
      "libcudart_static.a",
    ),
  };
}

/** A variant's name states its exact CUDA version, so an installed nvcc is used only if it has that version. */
export async function cudaCompiler(
  version: Version,
  host: HostCompiler,
  options: FetchOptions,
): Promise<CudaCompiler> {
  const installed = (await installedNvccs()).find((nvcc) => nvcc.version.join() === version.join());
  const nvcc = installed ?? (await ensureNvcc(version[0], { ...options, pinned: true }));
  checkNvccArguments([nvcc.path, host.path]);
  const { includeDir, libraryDir } = await toolkitOf(nvcc, host);
  const known = await runTool("start nvcc", nvcc.path, ["--list-gpu-arch"]);
  return {
    path: nvcc.path,
    // Searched last: a distribution's toolkit is in /usr/include, whose glibc headers must not hide the sysroot's.
    includeFlags: ["-idirafter", includeDir, "-idirafter", join(includeDir, "cccl")],
    libraryDir,
    architectures: (known.match(/\d+/g) ?? []).map(Number),
  };
}

/** nvcc hands paths and flags to a shell between double quotes, where these characters stay active. */
export function checkNvccArguments(texts: readonly string[]): void {
  const unsafe = texts.find((text) => /[$`\n]|\\"|\\$/.test(text));
  if (unsafe === undefined) return;
  throw new KernelError(
    "INVALID_PROJECT",
    `nvcc would let a shell interpret ${JSON.stringify(unsafe)}. Rename or move it, so that it has no ` +
      "dollar sign, backtick, backslash or line break.",
  );
}
