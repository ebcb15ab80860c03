import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { KernelError } from "../base/errors.js";
import { checkRequest } from "../hub/cache-layout.js";
import { writeFiles } from "./assemble.js";
import { KERNEL_NAME, KERNEL_NAME_RULE } from "./build-config.js";
import { COMPILE_COMMANDS } from "./compile-commands.js";
import { BACKENDS, type Backend } from "./targets.js";
import { renderTemplate, templateDirectory } from "./templates.js";

export interface ScaffoldOptions {
  /** By default, a folder named after the kernel. */
  readonly directory?: string;
  readonly repoId: string;
  readonly backends: readonly string[];
  readonly license: string;
  /** A Triton kernel for `export`, in place of C++ for `build`. */
  readonly triton?: boolean;
  /** Write into a folder that has files, replacing those with the scaffold's names. */
  readonly overwrite?: boolean;
}

export interface Scaffold {
  readonly directory: string;
  readonly repoId: string;
  readonly files: readonly string[];
}

const HEADER = "src/arguments.h";
const SOURCES: Record<Backend, string> = { cuda: "src/add_scalar.cu", cpu: "src/add_scalar.cpu.cc" };

function checkBackends(names: readonly string[]): Backend[] {
  const unknown = names.find((name) => name !== "all" && !BACKENDS.includes(name as Backend));
  if (unknown !== undefined || names.length === 0) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `There is no back end ${JSON.stringify(unknown ?? "")}. Choose from ${BACKENDS.join(", ")} and all.`,
    );
  }
  return BACKENDS.filter((backend) => names.includes(backend) || names.includes("all"));
}

function kernelName(repoId: string): string {
  checkRequest(repoId);
  const name = (repoId.split("/")[1] ?? "").toLowerCase().replace(/[_.]/g, "-");
  if (KERNEL_NAME.test(name)) return name;
  throw new KernelError(
    "INVALID_ARGUMENT",
    `${JSON.stringify(repoId)} cannot name a kernel. Write owner/name, where the name has ${KERNEL_NAME_RULE}.`,
  );
}

async function refuseIfUsed(directory: string): Promise<void> {
  const entries = existsSync(directory) ? (await readdir(directory)).filter((name) => name !== ".git") : [];
  if (entries.length === 0) return;
  throw new KernelError(
    "INVALID_ARGUMENT",
    `${directory} is not empty: it has ${entries.slice(0, 3).join(", ")}${entries.length > 3 ? " and more" : ""}. ` +
      "Choose another folder, or pass --overwrite to replace the scaffold's files and keep the rest.",
  );
}

/** A project's own files: the templates to render, the files to copy, and the templates' further variables. */
function templatesFor({ triton, backends: names }: ScaffoldOptions) {
  if (triton) {
    const copied = ["project/CARD.md", "triton/signature.json", "triton/export.py"];
    return {
      rendered: ["project/build.toml", "triton/example.mjs"],
      copied,
      values: { backends: ["cuda"], triton },
    };
  }
  const backends = checkBackends(names);
  const sources = Object.fromEntries(backends.map((backend) => [backend, SOURCES[backend]]));
  return {
    rendered: ["project/build.toml", "project/example.mjs", "project/test/kernel.test.mjs"],
    copied: ["CARD.md", "signature.json", HEADER, ...Object.values(sources)].map((path) => `project/${path}`),
    values: { backends, sources, header: HEADER },
  };
}

/** Writes a project that works as it is: it adds a number to a tensor or, in Triton, normalises rows. */
export async function scaffoldProject(options: ScaffoldOptions): Promise<Scaffold> {
  const { repoId, license } = options;
  const name = kernelName(repoId);
  const directory = resolve(options.directory ?? name);
  const { rendered, copied, values } = templatesFor(options);

  const files = new Map<string, Uint8Array | string>([
    [".gitignore", `/build\n/${COMPILE_COMMANDS}\n/node_modules\n`],
  ]);
  const inProject = (template: string) => template.slice(template.indexOf("/") + 1);
  for (const template of rendered)
    files.set(
      inProject(template),
      await renderTemplate(template, { name, repo_id: repoId, license, ...values }),
    );
  for (const template of copied)
    files.set(inProject(template), await readFile(join(templateDirectory, template)));

  if (!options.overwrite) await refuseIfUsed(directory);
  await writeFiles(directory, files);
  return { directory, repoId, files: [...files.keys()].sort() };
}
