import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { KernelError, messageOf } from "../base/errors.js";
import { readProjectFile } from "./build-config.js";
import { type DescribedOps, describeOps } from "./card-ops.js";
import { type Project, WORK_DIRECTORY } from "./project.js";
import { pythonDirectory } from "./python-package.js";
import { BACKENDS } from "./targets.js";
import { render } from "./templates.js";

const CARD = "CARD.md";

const captures = (text: string, pattern: RegExp) => [...text.matchAll(pattern)].map(([, name = ""]) => name);

/** The functions and layers that the project's Python package exports, if it has an `__all__` list. */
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

/** The project's `CARD.md`, a Jinja template, filled in with kernel-builder's variables and with those of `describeOps`. */
async function renderCard(
  project: Project,
  template: string,
  variants: readonly DescribedOps[],
): Promise<string> {
  const described = describeOps(variants);
  const { name, version, license, upstream, source, hub, backends } = project.general;
  const values = {
    repo_id: hub["repo-id"] ?? name,
    version,
    license,
    upstream,
    source,
    backends: BACKENDS.filter((backend) => backends.includes(backend)),
    ...described,
    has_benchmark: existsSync(join(project.directory, "benchmarks", "benchmark.py")),
    ...((await pythonNames(project)) ?? { functions: described.ops, layers: [] }),
  };
  try {
    return render(template.replaceAll("\r\n", "\n"), values);
  } catch (error) {
    throw new KernelError(
      "INVALID_PROJECT",
      `${join(project.directory, CARD)} is not a valid Jinja template: ${messageOf(error)}. Write a literal {{ as {{ "{{" }}.`,
      { cause: error },
    );
  }
}

/** Renders the project's card, if it has one, into `build/`. A copy of the template is kept for `isCardStale`. */
export async function buildCard(project: Project, variants: readonly DescribedOps[]): Promise<void> {
  const template = await readProjectFile(join(project.directory, CARD));
  if (template === undefined) return;
  await writeFile(join(project.directory, "build", CARD), await renderCard(project, template, variants));
  await writeFile(join(project.directory, WORK_DIRECTORY, CARD), template);
}

/** Whether the project's `CARD.md` was edited after the last build in this folder. */
export async function isCardStale(directory: string): Promise<boolean> {
  const built = await readProjectFile(join(directory, WORK_DIRECTORY, CARD));
  const current = await readProjectFile(join(directory, CARD));
  return built !== undefined && current !== undefined && built !== current;
}
