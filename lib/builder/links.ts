// The libraries that a project links besides its framework's. `build.toml` has no key for them, and kernel-builder
// refuses unknown keys, so they are read from the compiler flags: `-lNAME`, `-LFOLDER` and `-fopenmp`.
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { ensurePackages, type FetchOptions } from "../toolchain/packages.js";
import { componentsOf } from "./build-plan.js";
import type { Project } from "./project.js";
import type { Target } from "./targets.js";

export interface Links {
  readonly includeFlags: readonly string[];
  /** The author's own library files. A change in one makes a variant out of date. */
  readonly files: readonly string[];
  /** For the linker. */
  readonly flags: readonly string[];
}

const MATHS_LIBRARIES = ["cublas", "cusparse", "cusolver", "curand"];
/** nvcc's own options that start as a library's flag does. */
const NVCC_OPTION = /^-(lineinfo|lib|link|lto|ltoir|ldir(=.*)?)$/;
/** On its own, or inside an `-Xcompiler` list. */
const OPENMP_FLAG = /(^|[=, ])-fopenmp($|[, ])/;

function flagsOf(project: Project, target: Target): string[] {
  return componentsOf(project, target).flatMap(({ config }) => [
    ...config["cxx-flags"],
    ...("cuda-flags" in config ? config["cuda-flags"] : []),
  ]);
}

/** The files in `-L` folders that the `-l` flags could name, as `build.toml` spells their folders. */
function ownLibraries(project: Project, flags: readonly string[]): string[] {
  const values = (option: string) =>
    flags.filter((flag) => flag.startsWith(option)).map((flag) => flag.slice(2));
  const files = values("-l").flatMap((name) =>
    name.startsWith(":") ? [name.slice(1)] : [`lib${name}.a`, `lib${name}.so`],
  );
  return values("-L")
    .flatMap((folder) => files.map((file) => join(folder, file)))
    .filter((path) => existsSync(resolve(project.directory, path)));
}

export async function linksOf(project: Project, target: Target, options: FetchOptions): Promise<Links> {
  const all = flagsOf(project, target);
  const named = all.filter((flag) => /^-[lL]./.test(flag) && !NVCC_OPTION.test(flag));
  const flags = [...named, ...(all.some((flag) => OPENMP_FLAG.test(flag)) ? ["-fopenmp"] : [])];
  const files = ownLibraries(project, named);
  // torch's CUDA headers include those of NVIDIA's maths libraries, and its kernels call cuBLAS without asking.
  if (!target.cuda || !(target.torch ?? named.includes("-lcublas")))
    return { includeFlags: [], files, flags };
  const [major] = target.cuda;
  const nvidia = join(await ensurePackages(`cuda-math${major}`, options), "nvidia");
  // CUDA 13's wheels share one folder. Earlier ones have a folder each.
  const rootOf = (library: string) => join(nvidia, major < 13 ? library : `cu${major}`);
  return {
    includeFlags: [...new Set(MATHS_LIBRARIES.map(rootOf))].flatMap((root) => [
      "-isystem",
      join(root, "include"),
    ]),
    files,
    flags: [
      ...flags.filter((flag) => flag !== "-lcublas"),
      join(rootOf("cublas"), "lib", `libcublas.so.${major}`),
    ],
  };
}
