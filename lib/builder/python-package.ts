import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Project } from "./project.js";
import { renderTemplate } from "./templates.js";

/** Where a project keeps Python code of its own, if it has any. */
export function pythonDirectory(project: Project): string {
  return join(project.directory, "tvm-ffi-ext", project.moduleName);
}

/**
 * The files that Python's loader imports, but for `_ops.py`: the project's own package, or else one that
 * offers the library's ops as functions.
 */
export async function pythonFiles(
  project: Project,
  ops: readonly string[],
): Promise<Map<string, Uint8Array | string>> {
  const files = new Map<string, Uint8Array | string>();
  const directory = pythonDirectory(project);
  const extensions = ["py", ...project.binding.pyext];
  const names = existsSync(directory) ? await readdir(directory, { recursive: true }) : [];
  for (const name of names.sort()) {
    // kernel-builder leaves an `_ops.py` among the sources, which names one of its own libraries.
    if (name === "_ops.py" || !extensions.some((extension) => name.endsWith(`.${extension}`))) continue;
    files.set(name, await readFile(join(directory, name)));
  }
  if (!files.has("__init__.py")) {
    files.set("__init__.py", await renderTemplate("python/__init__.py", { functions: ops }));
  }
  return files;
}
