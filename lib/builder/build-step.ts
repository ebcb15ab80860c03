import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { statSync } from "node:fs";
import { mkdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { promisify } from "node:util";
import { KernelError, messageOf } from "../errors.js";

/** One run of a compiler or linker that makes one file. */
export interface BuildStep {
  /** What is being done, to follow "Could not": `compile relu.cu`. */
  readonly action: string;
  readonly directory: string;
  readonly program: string;
  readonly args: readonly string[];
  /** Arguments that cannot change the output, so a change in them is no reason to run again. */
  readonly tuning?: readonly string[];
  /** Relative to `directory`. */
  readonly output: string;
  /** The files that the step reads. Without them, the compiler is asked which ones it read. */
  readonly inputs?: readonly string[];
}

/** What an output was made from. A record of another format only costs a rebuild. */
interface StepRecord {
  readonly format: 1;
  readonly command: string;
  readonly stamps: Record<string, string | undefined>;
}

/** Compilers take further options and search paths from these. */
const COMPILER_VARIABLES = [
  "CPATH",
  "CPLUS_INCLUDE_PATH",
  "LIBRARY_PATH",
  "NVCC_PREPEND_FLAGS",
  "NVCC_APPEND_FLAGS",
];

const statusOf = (path: string) => statSync(path, { throwIfNoEntry: false });

/** The change time moves on every write, even one that restores an older modification time. */
function stampOf(path: string): string | undefined {
  const status = statusOf(path);
  return status && `${status.size} ${status.ctimeMs}`;
}

/** The prerequisites of the one rule that `-MD` writes, in make's quoting. */
export function parseDependencies(rule: string): string[] {
  const words = rule.replaceAll("\\\n", " ").match(/(?:\\[ #]|[^ \n])+/g) ?? [];
  return words
    .slice(words.findIndex((word) => word.endsWith(":")) + 1)
    .map((word) => word.replace(/\\([ #:])|\$(\$)/g, "$1$2"));
}

async function isCurrent(recordPath: string, command: string): Promise<boolean> {
  try {
    const record = JSON.parse(await readFile(recordPath, "utf8")) as StepRecord;
    return (
      record.format === 1 &&
      record.command === command &&
      Object.entries(record.stamps).every(([path, stamp]) => stampOf(path) === stamp)
    );
  } catch {
    return false;
  }
}

/** Runs a program, with no shell, and resolves to what it printed. */
export async function runTool(
  action: string,
  program: string,
  args: readonly string[],
  cwd?: string,
): Promise<string> {
  try {
    const { stdout, stderr } = await promisify(execFile)(program, args, { cwd, maxBuffer: Infinity });
    return (stdout + stderr).trim();
  } catch (error) {
    const { stdout = "", stderr = "" } = error as { stdout?: string; stderr?: string };
    const log = (stdout + stderr).trim() || messageOf(error);
    throw new KernelError("COMPILE_FAILED", `Could not ${action}:\n${log}`, { cause: error });
  }
}

/**
 * Runs a step unless its command and every file that it read are unchanged. Resolves to the tool's
 * warnings, or to undefined when nothing had to be done.
 */
export async function runStep(step: BuildStep, onStart: () => void): Promise<string | undefined> {
  const at = (path: string) => resolve(step.directory, path);
  const output = at(step.output);
  const recordPath = `${output}.json`;
  const variables = COMPILER_VARIABLES.map((name) => process.env[name]);
  const command = JSON.stringify([step.directory, step.program, step.args, variables]);
  if (await isCurrent(recordPath, command)) return undefined;

  onStart();
  await mkdir(dirname(output), { recursive: true });
  // An interrupted or concurrent build must never leave half a file under the final name.
  const partial = `${step.output}.${randomUUID()}`;
  const rule = `${partial}.d`;
  try {
    const started = Date.now();
    const args = [
      ...step.args,
      ...(step.tuning ?? []),
      "-o",
      partial,
      ...(step.inputs ? [] : ["-MD", "-MF", rule]),
    ];
    const log = await runTool(step.action, step.program, args, step.directory);
    const inputs = [
      step.program,
      ...(step.inputs ?? parseDependencies(await readFile(at(rule), "utf8"))),
    ].map(at);
    await rename(at(partial), output);
    // A file saved while the compiler ran may have been read before or after, so it is compiled again.
    if (inputs.every((path) => (statusOf(path)?.ctimeMs ?? Infinity) < started + 1)) {
      const stamps = Object.fromEntries([output, ...inputs].map((path) => [path, stampOf(path)]));
      await writeFile(recordPath, JSON.stringify({ format: 1, command, stamps } satisfies StepRecord));
    }
    return log;
  } finally {
    await Promise.all([partial, rule].map((path) => rm(at(path), { force: true })));
  }
}
