import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { KernelError } from "../base/errors.js";
import { toolchain } from "../base/declaration.js";
import { ensurePackages, type FetchOptions } from "../toolchain/packages.js";
import { invalidProject, type Project } from "./project.js";
import { kernelsOf, type Target } from "./targets.js";

/** A checkout that the user names, as for kernel-builder, or else the sources in NVIDIA's wheel. */
async function cutlassRoot(release: string, options: FetchOptions): Promise<string> {
  const chosen = process.env.CUTLASS_SRC_DIR;
  if (chosen && existsSync(join(chosen, "include", "cutlass"))) return resolve(chosen);
  if (!chosen && release in toolchain.packages) {
    return join(await ensurePackages(release, options), "cutlass_library", "source");
  }
  const problem = chosen ? `${chosen} has no include/cutlass` : `${release} cannot be fetched`;
  throw new KernelError("NO_TOOLCHAIN", `${problem}. Set CUTLASS_SRC_DIR to a checkout of ${release}.`);
}

/** The include folders of the libraries that a variant's kernels list under `depends`. */
export async function dependencyFolders(
  project: Project,
  target: Target,
  options: FetchOptions,
): Promise<string[]> {
  const folders = new Set<string>();
  for (const [kernel, { depends }] of kernelsOf(project, target)) {
    // kernel-builder's own tvm-ffi projects list torch without using it.
    for (const dependency of depends.filter((name) => name !== "torch")) {
      if (!/^cutlass_\d+_\d+$/.test(dependency)) {
        const problem = `kernel.${kernel}.depends names "${dependency}"; only the likes of cutlass_3_8 are known.`;
        throw invalidProject(project.directory, problem);
      }
      const root = await cutlassRoot(dependency, options);
      folders.add(join(root, "include")).add(join(root, "tools", "util", "include"));
    }
  }
  return [...folders];
}
