import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import type { Project } from "./project.js";
import { renderTemplate } from "./templates.js";

/** Where a project keeps Python code of its own, if it has any. */
export function pythonDirectory(project: Project): string {
  return join(project.directory, `${project.framework.replace("-noarch", "")}-ext`, project.moduleName);
}

/** The files of the project's own Python package that go into a variant, relative to `pythonDirectory`. */
export async function pythonSources(project: Project): Promise<string[]> {
  const directory = pythonDirectory(project);
  const extensions = ["py", ...project.binding.pyext];
  const names = existsSync(directory) ? await readdir(directory, { recursive: true }) : [];
  // kernel-builder leaves an `_ops.py` among the sources, which names one of its own libraries.
  return names
    .filter((name) => name !== "_ops.py" && extensions.some((each) => name.endsWith(`.${each}`)))
    .sort();
}

/**
 * The folder of `templates/python` for a variant. An exported project's own package goes on running its Python
 * kernels for Python users. With no such package, they call the exported library.
 */
export function pythonTemplates(project: Project): string {
  const hasPackage = existsSync(join(pythonDirectory(project), "__init__.py"));
  return `python/${project.framework === "torch-noarch" && !hasPackage ? "tvm-ffi" : project.framework}`;
}

/**
 * A variant's Python files, except `_ops.py`: the project's own package, or else a generated `__init__.py` that
 * offers each op as a function.
 */
export async function pythonFiles(
  project: Project,
  ops: readonly string[],
): Promise<Map<string, Uint8Array | string>> {
  const files = new Map<string, Uint8Array | string>();
  for (const name of await pythonSources(project))
    files.set(name, await readFile(join(pythonDirectory(project), name)));
  if (!files.has("__init__.py")) {
    // A torch op's overloads are named `op.overload`, and Python reaches them through the op.
    const functions = [...new Set(ops.map((op) => op.split(".")[0]))];
    files.set("__init__.py", await renderTemplate(`${pythonTemplates(project)}/__init__.py`, { functions }));
  }
  return files;
}
