// Writes the compilation database from which editors and clangd learn a file's include folders and macros.
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { readFile, rename, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import * as v from "valibot";
import type { CompileStep } from "./build-plan.js";
import { WORK_DIRECTORY } from "./project.js";

export const COMPILE_COMMANDS = "compile_commands.json";

const database = v.array(v.looseObject({ directory: v.string(), file: v.string() }));

async function readEntries(path: string): Promise<v.InferOutput<typeof database>> {
  try {
    return v.parse(database, JSON.parse(await readFile(path, "utf8")));
  } catch {
    return [];
  }
}

/** Gives each of the steps' files its command. The files of other variants keep the commands that they have. */
export async function writeCompileCommands(project: string, steps: readonly CompileStep[]): Promise<void> {
  const path = join(project, COMPILE_COMMANDS);
  const fresh = steps.map(({ directory, source, program, args, output }) => ({
    directory,
    file: resolve(directory, source),
    arguments: [program, ...args, "-o", output],
  }));
  const entries = [...(await readEntries(path)), ...fresh];
  const byFile = new Map(entries.map((entry) => [resolve(entry.directory, entry.file), entry]));
  const current = [...byFile].filter(([file]) => existsSync(file)).map(([, entry]) => entry);
  // An editor may read the file at any moment, so it is replaced in one step.
  const partial = join(project, WORK_DIRECTORY, randomUUID());
  await writeFile(partial, `${JSON.stringify(current, null, 2)}\n`);
  await rename(partial, path);
}
