import { statSync } from "node:fs";
import { join, resolve } from "node:path";
import { KernelError } from "../base/errors.js";
import { type BuildConfig, readBuildConfig } from "./build-config.js";

/** A kernel project. One with C++ or CUDA sources is built, and a `torch-noarch` one, in Python, is exported. */
export interface Project {
  readonly directory: string;
  readonly general: BuildConfig["general"];
  /** What its ops are bound to, which is also the name of the binding's table in `build.toml`. */
  readonly framework: "tvm-ffi" | "torch" | "torch-noarch";
  readonly binding: NonNullable<BuildConfig["tvm-ffi"]> & Partial<NonNullable<BuildConfig["torch"]>>;
  readonly kernels: BuildConfig["kernel"];
  /** The name as an identifier, for the library and the Python package. */
  readonly moduleName: string;
}

/** The folder for object files and unfinished variants. Loaders and `upload` do not look for variants in it. */
export const WORK_DIRECTORY = ".node-kernels";

export function invalidProject(directory: string, problem: string): KernelError {
  return new KernelError("INVALID_PROJECT", `${join(directory, "build.toml")}: ${problem}`);
}

export async function readProject(path: string): Promise<Project> {
  const directory = resolve(path);
  const config = await readBuildConfig(directory);
  const [framework, second] = (["tvm-ffi", "torch", "torch-noarch"] as const).filter((name) => config[name]);
  if (!framework || second) {
    throw invalidProject(
      directory,
      "exactly one of the tables [tvm-ffi] and [torch] is needed, with the binding's files in src, or else [torch-noarch].",
    );
  }
  const binding = { src: [], include: [], "cxx-flags": [], ...config[framework]! };
  const { general, kernel: kernels } = config;
  return { directory, general, framework, binding, kernels, moduleName: general.name.replaceAll("-", "_") };
}

/** A project that `build` can compile. */
export async function openProject(path: string): Promise<Project> {
  const project = await readProject(path);
  if (project.framework !== "torch-noarch") return project;
  throw invalidProject(
    project.directory,
    "a [torch-noarch] project is Python source. Compile its kernels with `node-kernels export`.",
  );
}

/** Throws for a listed path that does not exist. A compiler would not report a missing include folder or header. */
export function checkPaths(
  project: Project,
  key: string,
  paths: readonly string[],
  kind: "file" | "folder",
): void {
  for (const path of paths) {
    const status = statSync(resolve(project.directory, path), { throwIfNoEntry: false });
    if (kind === "file" ? status?.isFile() : status?.isDirectory()) continue;
    throw invalidProject(
      project.directory,
      `${key} names ${JSON.stringify(path)}, but there is no such ${kind}.`,
    );
  }
}
