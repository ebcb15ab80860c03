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

/** Writes a project that builds, and adds a number to a tensor. */
export async function scaffoldProject(options: ScaffoldOptions): Promise<Scaffold> {
  const { repoId, license } = options;
  const name = kernelName(repoId);
  const backends = checkBackends(options.backends);
  const directory = resolve(options.directory ?? name);
  const sources = Object.fromEntries(backends.map((backend) => [backend, SOURCES[backend]]));
  const values = { name, repo_id: repoId, license, backends, sources, header: HEADER };

  const files = new Map<string, Uint8Array | string>([
    [".gitignore", `/build\n/${COMPILE_COMMANDS}\n/node_modules\n`],
    ["build.toml", await renderTemplate("project/build.toml", values)],
    ["example.mjs", await renderTemplate("project/example.mjs", values)],
    ["test/kernel.test.mjs", await renderTemplate("project/kernel.test.mjs", values)],
  ]);
  for (const path of ["CARD.md", "signature.json", HEADER, ...Object.values(sources)])
    files.set(path, await readFile(join(templateDirectory, "project", path)));

  if (!options.overwrite) await refuseIfUsed(directory);
  await writeFiles(directory, files);
  return { directory, repoId, files: [...files.keys()].sort() };
}
