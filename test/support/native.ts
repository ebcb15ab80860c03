import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { createRequire } from "node:module";
import { basename, dirname, extname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import which from "which";
import { prebuildRoot } from "../../lib/runtime/native/prebuilds.js";
import { packageRoot, toolchain } from "../../lib/base/declaration.js";
import { ensureCudaRuntime, ensureNvcc, ensureTvmFfi } from "../../lib/toolchain/tools.js";

/** Without it there is no pinned GCC, and builds use the system's, whose output may need a newer glibc. */
export const hasMicromamba = which.sync("micromamba", { nothrow: true }) !== null;

export interface FixtureOptions {
  /** The output's file name, such as `libcuda.so.1` or `addon.node`. By default, the source's with `.so`. */
  name?: string;
  /** For C++, in place of the system's. */
  compiler?: string;
  /** Link `libtvm_ffi.so`. Its headers are always found. */
  tvmFfi?: boolean;
  /** More compiler arguments, placed after the source: definitions, libraries, a soname, `-gencode`. */
  flags?: string[];
}

/** The folders with our public headers and those of tvm-ffi, DLPack, Node-API and, last, CUDA. */
export async function includeDirectories(): Promise<string[]> {
  const require = createRequire(import.meta.url);
  return [
    join(packageRoot, "include"),
    (await ensureTvmFfi()).includeDir,
    require("node-api-headers").include_dir,
    dirname(require.resolve("node-addon-api")),
    (await ensureCudaRuntime()).includeDir,
  ];
}

function headersIn(folder: string): string[] {
  const names = existsSync(folder) ? readdirSync(folder, { recursive: true, encoding: "utf8" }) : [];
  return names
    .filter((name) => /\.(h|cuh|inc)$/.test(name))
    .sort()
    .map((name) => join(folder, name));
}

async function compileCommand(
  source: string,
  { compiler, tvmFfi, flags = [] }: FixtureOptions,
): Promise<string[]> {
  const includes = (await includeDirectories()).map((folder) => `-I${folder}`);
  const rest = ["-shared", source, ...flags, ...(tvmFfi ? [`-L${prebuildRoot()}`, "-ltvm_ffi"] : [])];
  if (extname(source) === ".c") return [process.env.CC || "cc", "-fPIC", ...includes, ...rest];
  if (extname(source) !== ".cu")
    return [compiler || process.env.CXX || "c++", "-std=c++20", "-fPIC", ...includes, ...rest];
  // nvcc brings its own CUDA headers. PTX for the oldest GPU runs on every one.
  const target = flags.some((flag) => /^-(gencode|arch)/.test(flag))
    ? []
    : [`-arch=compute_${toolchain.sm[0]}`];
  const nvcc = (await ensureNvcc()).path;
  return [nvcc, "-std=c++20", "-Xcompiler=-fPIC", ...target, ...includes.slice(0, -1), ...rest];
}

/**
 * Compiles one C, C++ or CUDA file into a shared library, alone in its folder, and gives its path.
 * The result is kept until the source, the options or a header beside it or under `include/` changes.
 */
export async function buildFixture(sourcePath: string | URL, options: FixtureOptions = {}): Promise<string> {
  const source = sourcePath instanceof URL ? fileURLToPath(sourcePath) : resolve(packageRoot, sourcePath);
  const name = options.name ?? `${basename(source, extname(source))}.so`;
  const hash = createHash("sha256").update(JSON.stringify([name, options, toolchain.packages]));
  for (const file of [source, ...headersIn(dirname(source)), ...headersIn(join(packageRoot, "include"))]) {
    hash.update(readFileSync(file));
  }
  const folder = join(packageRoot, "build", "fixtures", hash.digest("hex").slice(0, 16));
  const library = join(folder, name);
  if (existsSync(library)) return library;

  await mkdir(folder, { recursive: true });
  const scratch = await mkdtemp(`${folder}.partial-`);
  try {
    const [compiler, ...args] = await compileCommand(source, options);
    await promisify(execFile)(compiler!, [...args, "-o", join(scratch, name)]);
    await rename(join(scratch, name), library);
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
  return library;
}
