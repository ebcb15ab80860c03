import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { statSync } from "node:fs";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, isAbsolute, normalize, resolve } from "node:path";
import { promisify } from "node:util";
import { KernelError, messageOf } from "../base/errors.js";
import { stampOf } from "../base/files.js";
import { hashSources, type SourceHashes } from "./source-record.js";

/** One run of a compiler or linker that makes one file. */
export interface BuildStep {
  /** A phrase for progress lines and errors, such as `compile relu.cu`. */
  readonly action: string;
  readonly directory: string;
  readonly program: string;
  readonly args: readonly string[];
  /** Arguments that do not affect the output, such as a thread count. Changing them causes no rebuild. */
  readonly tuning?: readonly string[];
  /** Relative to `directory`. */
  readonly output: string;
  /** The files that the step reads. If left out, they come from the compiler's `-MD` output. */
  readonly inputs?: readonly string[];
  /** Makes the compiler only list the files that it would read (`-M`). That list is then the output. */
  readonly listOnly?: boolean;
}

/** Saved beside an output, to tell whether it is up to date. A record of another format causes a rebuild. */
interface StepRecord {
  readonly format: 2;
  readonly command: string;
  readonly stamps: Record<string, string | undefined>;
  readonly sources: SourceHashes;
}

export interface StepResult {
  /** The tool's warnings. Undefined if the output was up to date, so that the tool did not run. */
  readonly log?: string;
  /** The project's files that the compiler read, as it read them. */
  readonly sources: SourceHashes;
}

/** Compilers take further options and search paths from these. */
const COMPILER_VARIABLES = [
  "CPATH",
  "CPLUS_INCLUDE_PATH",
  "LIBRARY_PATH",
  "NVCC_PREPEND_FLAGS",
  "NVCC_APPEND_FLAGS",
];

/** The prerequisites in the Makefile rule that `-MD` writes, with make's escapes undone. */
export function parseDependencies(rule: string): string[] {
  const words = rule.replaceAll("\\\n", " ").match(/(?:\\[ #]|[^ \n])+/g) ?? [];
  return words
    .slice(words.findIndex((word) => word.endsWith(":")) + 1)
    .map((word) => word.replace(/\\([ #:])|\$(\$)/g, "$1$2"));
}

/** The step's record, if its command and every file that it read are unchanged. */
async function currentRecord(recordPath: string, command: string): Promise<StepRecord | undefined> {
  try {
    const record = JSON.parse(await readFile(recordPath, "utf8")) as StepRecord;
    const isCurrent =
      record.format === 2 &&
      record.command === command &&
      Object.entries(record.stamps).every(([path, stamp]) => stampOf(path) === stamp);
    return isCurrent ? record : undefined;
  } catch {
    return undefined;
  }
}

/** Runs a program, with no shell, and resolves to what it printed. */
export async function runTool(
  action: string,
  program: string,
  args: readonly string[],
  options: { cwd?: string; env?: NodeJS.ProcessEnv } = {},
): Promise<string> {
  try {
    const { stdout, stderr } = await promisify(execFile)(program, args, { ...options, maxBuffer: Infinity });
    return (stdout + stderr).trim();
  } catch (error) {
    const { stdout = "", stderr = "" } = error as { stdout?: string; stderr?: string };
    const log = (stdout + stderr).trim() || messageOf(error);
    throw new KernelError("COMPILE_FAILED", `Could not ${action}:\n${log}`, { cause: error });
  }
}

/** Runs a step, unless its output is up to date. */
export async function runStep(step: BuildStep, onStart?: () => void): Promise<StepResult> {
  const at = (path: string) => resolve(step.directory, path);
  const output = at(step.output);
  const recordPath = `${output}.json`;
  const variables = COMPILER_VARIABLES.map((name) => process.env[name]);
  const command = JSON.stringify([step.directory, step.program, step.args, variables]);
  const record = await currentRecord(recordPath, command);
  if (record) return { sources: record.sources };

  onStart?.();
  await mkdir(dirname(output), { recursive: true });
  // An interrupted or concurrent build must never leave half a file under the final name.
  const partial = `${step.output}.${randomUUID()}`;
  const rule = step.listOnly ? partial : `${partial}.d`;
  try {
    const started = Date.now();
    const args = [
      ...step.args,
      ...(step.tuning ?? []),
      "-o",
      partial,
      ...(step.inputs ? [] : step.listOnly ? ["-M"] : ["-MD", "-MF", rule]),
    ];
    const log = await runTool(step.action, step.program, args, { cwd: step.directory });
    const read = step.inputs ? [] : parseDependencies(await readFile(at(rule), "utf8"));
    const inputs = [step.program, ...(step.inputs ?? read)];
    await rename(at(partial), output);
    // The compiler is given the project's files by relative paths, and all others by absolute ones.
    const own = read.filter((path) => !isAbsolute(path)).map((path) => normalize(path));
    const sources = await hashSources(step.directory, own);
    // A file that was saved while the compiler ran may have been read in either state. It gets a hash that
    // matches nothing, and the step gets no record, so the next build runs it again.
    const edited = inputs.filter(
      (path) => (statSync(at(path), { throwIfNoEntry: false })?.ctimeMs ?? Infinity) >= started + 1,
    );
    for (const path of edited.map((each) => normalize(each))) if (own.includes(path)) sources[path] = "";
    if (edited.length === 0) {
      const stamps = Object.fromEntries([output, ...inputs.map(at)].map((path) => [path, stampOf(path)]));
      await writeFile(
        recordPath,
        JSON.stringify({ format: 2, command, stamps, sources } satisfies StepRecord),
      );
    }
    return { log, sources };
  } finally {
    await Promise.all([partial, rule].map((path) => rm(at(path), { force: true })));
  }
}
