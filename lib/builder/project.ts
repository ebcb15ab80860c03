import { statSync } from "node:fs";
import { join, resolve } from "node:path";
import { KernelError } from "../base/errors.js";
import { type BuildConfig, readBuildConfig } from "./build-config.js";

/** A kernel project that can be built here: one whose binding is tvm-ffi. */
export interface Project {
  readonly directory: string;
  readonly general: BuildConfig["general"];
  readonly binding: NonNullable<BuildConfig["tvm-ffi"]>;
  readonly kernels: BuildConfig["kernel"];
  /** The name as an identifier, for the library and the Python package. */
  readonly moduleName: string;
}

/** The folder for object files and unfinished variants. Loaders and `upload` do not look for variants in it. */
export const WORK_DIRECTORY = ".node-kernels";

export function invalidProject(directory: string, problem: string): KernelError {
  return new KernelError("INVALID_PROJECT", `${join(directory, "build.toml")}: ${problem}`);
}

export async function openProject(path: string): Promise<Project> {
  const directory = resolve(path);
  const config = await readBuildConfig(directory);
  const binding = config["tvm-ffi"];
  if (config.torch ?? config["torch-noarch"]) {
    throw invalidProject(
      directory,
      "this project binds to torch, and node-kernels builds only [tvm-ffi] projects. " +
        "Build it with kernel-builder, or give it a tvm-ffi binding like the one that `node-kernels init` writes.",
    );
  }
  if (!binding)
    throw invalidProject(directory, "a [tvm-ffi] table is needed, with the binding's files in src.");
  const { general, kernel: kernels } = config;
  return { directory, general, binding, kernels, moduleName: general.name.replaceAll("-", "_") };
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
