import { existsSync } from "node:fs";
import { join } from "node:path";
import { KernelError, messageOf } from "../errors.js";
import { readProjectFile } from "./build-config.js";
import type { Project } from "./project.js";
import { pythonDirectory } from "./python-package.js";
import { render } from "./templates.js";

const captures = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, name = ""]) => name);

/** What the project's own Python package offers, where it has one with an `__all__` list. */
async function pythonNames(project: Project): Promise<{ functions: string[]; layers: string[] } | undefined> {
  const read = (name: string) => readProjectFile(join(pythonDirectory(project), name));
  const list = (await read("__init__.py"))?.match(/^__all__\s*=\s*\[([^\]]*)\]/m)?.[1];
  if (list === undefined) return undefined;
  const names = captures(list.replace(/#.*/g, ""), /["']([^"']+)["']/g);
  const layers = names.includes("layers")
    ? ((await read("layers/__init__.py")) ?? (await read("layers.py")))
    : "";
  return {
    functions: names.filter((name) => name !== "layers"),
    layers: captures(layers ?? "", /^\s*class (\w+)/gm),
  };
}

/** The project's `CARD.md`, a Jinja template, filled in with kernel-builder's variables and with `ops`. */
export async function renderCard(project: Project, ops: readonly string[]): Promise<string | undefined> {
  const path = join(project.directory, "CARD.md");
  const template = await readProjectFile(path);
  if (template === undefined) return undefined;
  const { name, version, license, upstream, source, hub } = project.general;
  const values = {
    repo_id: hub["repo-id"] ?? name,
    version,
    license,
    upstream,
    source,
    ops,
    has_benchmark: existsSync(join(project.directory, "benchmarks", "benchmark.py")),
    ...((await pythonNames(project)) ?? { functions: ops, layers: [] }),
  };
  try {
    return render(template.replaceAll("\r\n", "\n"), values);
  } catch (error) {
    throw new KernelError(
      "INVALID_PROJECT",
      `${path} is not a valid Jinja template: ${messageOf(error)}. Write a literal {{ as {{ "{{" }}.`,
      { cause: error },
    );
  }
}
