import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import which from "which";
import type { Version } from "../base/version.js";
import { toolchain, type CudaRelease } from "../base/declaration.js";
import { declared, ensurePackages, type FetchOptions } from "./packages.js";

export interface Nvcc {
  readonly path: string;
  readonly version: Version;
}

/** A library's headers and binaries. */
export interface Library {
  readonly includeDir: string;
  readonly libraryDir: string;
}

export interface ToolOptions extends FetchOptions {
  /** Take the pinned tool even where one is installed, as a reproducible build must. */
  readonly pinned?: boolean;
}

/** The declared CUDA release with this major version; the newest by default. */
function cudaRelease(major = toolchain.cuda[0].version[0]): CudaRelease {
  const releases = Object.fromEntries(toolchain.cuda.map((release) => [release.version[0], release]));
  return declared("pinned CUDA version", releases, String(major));
}

/** The version that `program --version` prints, or undefined if the program does not run. */
async function versionOf(program: string, pattern: RegExp): Promise<Version | undefined> {
  const output = await promisify(execFile)(program, ["--version"]).catch(() => undefined);
  const match = output?.stdout.match(pattern);
  return match ? [Number(match[1]), Number(match[2])] : undefined;
}

/** Each working nvcc of this machine, in the order of `CUDACXX`, `CUDA_HOME`, `PATH` and the usual folder. */
export async function installedNvccs(): Promise<Nvcc[]> {
  const { CUDACXX, CUDA_HOME } = process.env;
  const onPath = await which("nvcc", { nothrow: true });
  const paths = [CUDACXX, CUDA_HOME && join(CUDA_HOME, "bin", "nvcc"), onPath, "/usr/local/cuda/bin/nvcc"];
  const found: Nvcc[] = [];
  for (const path of new Set(paths)) {
    const version = path && (await versionOf(path, /release (\d+)\.(\d+)/));
    if (version) found.push({ path, version });
  }
  return found;
}

/** An installed nvcc of this major version and at least the declared minor one, or else the pinned one. */
export async function ensureNvcc(
  major?: number,
  options: ToolOptions & { readonly forBuiltins?: boolean } = {},
): Promise<Nvcc> {
  const release = cudaRelease(major);
  const special = options.forBuiltins ? release.builtinVersion : undefined;
  const version = special ?? release.version;
  const installed = options.pinned ? [] : await installedNvccs();
  const fitting = installed.find((nvcc) => nvcc.version[0] === version[0] && nvcc.version[1] >= version[1]);
  if (fitting) return fitting;
  const folder = await ensurePackages(`nvcc${special?.join(".") ?? version[0]}`, options);
  return { path: join(folder, release.root, "bin", "nvcc"), version };
}

function libraryIn(root: string): Library {
  return { includeDir: join(root, "include"), libraryDir: join(root, "lib") };
}

/** The pinned `cuda.h`, runtime headers and `libcudart.so.<major>`: a small download, with no compiler. */
export async function ensureCudaRuntime(major?: number, options: FetchOptions = {}): Promise<Library> {
  const { version, runtimeRoot } = cudaRelease(major);
  return libraryIn(join(await ensurePackages(`cudart${version[0]}`, options), runtimeRoot));
}

/** The pinned tvm-ffi and DLPack headers, and `libtvm_ffi.so`. */
export async function ensureTvmFfi(options: FetchOptions = {}): Promise<Library> {
  return libraryIn(join(await ensurePackages("tvm-ffi", options), "tvm_ffi"));
}

const oldestUsable: Record<string, Version> = { cmake: [3, 24], ninja: [1, 10] };

/** The path of a program that `toolchain.json` pins. For CMake and Ninja, a recent installed copy is used instead. */
export async function ensureProgram(name: string, options: ToolOptions = {}): Promise<string> {
  const oldest = options.pinned ? undefined : oldestUsable[name];
  const installed = oldest && (await which(name, { nothrow: true }));
  const version = installed && (await versionOf(installed, /(\d+)\.(\d+)/));
  if (version && (version[0] - oldest[0] || version[1] - oldest[1]) >= 0) return installed;
  return join(await ensurePackages(name, options), toolchain.packages[name]?.program ?? "");
}
