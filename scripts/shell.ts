import { spawnSync, type SpawnSyncOptions } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf } from "../lib/base/errors.js";
import { packageRoot } from "../lib/base/declaration.js";

/** Runs a program, with no shell, in the checkout. Gives its output when `stdio` captures it. */
export function run(program: string, args: readonly string[], options: SpawnSyncOptions = {}): string {
  const result = spawnSync(program, args, {
    cwd: packageRoot,
    stdio: "inherit",
    maxBuffer: Infinity,
    ...options,
  });
  if (result.error) throw new Error(`Could not run ${program}: ${result.error.message}`);
  if (result.status !== 0) {
    const output = [result.stdout, result.stderr].join("");
    throw new Error(`${output}${program} failed (${result.signal ?? `exit code ${result.status}`}).`);
  }
  return String(result.stdout ?? "");
}

/** Runs a program quietly and gives what it printed. */
export function capture(program: string, args: readonly string[], options: SpawnSyncOptions = {}): string {
  return run(program, args, { stdio: "pipe", ...options });
}

/** Runs a script's body. A failure is reported without a stack, which would bury the tool's own message. */
export async function main(body: () => Promise<void> | void): Promise<void> {
  try {
    await body();
  } catch (error) {
    console.error(messageOf(error));
    process.exitCode = 1;
  }
}

/** Runs `body` in a new folder outside the checkout. Its awkward name keeps our quoting honest. */
export async function inScratchFolder<T>(body: (folder: string) => Promise<T> | T): Promise<T> {
  const folder = mkdtempSync(join(tmpdir(), "node kernels é-"));
  try {
    return await body(folder);
  } finally {
    rmSync(folder, { recursive: true, force: true });
  }
}

/** The checkout's files that git tracks or would track, and that match any of the patterns. */
export function sourceFiles(...patterns: string[]): string[] {
  const listed = capture("git", [
    "ls-files",
    "-z",
    "--cached",
    "--others",
    "--exclude-standard",
    ...patterns,
  ]);
  return listed.split("\0").filter((file) => file && existsSync(join(packageRoot, file)));
}

export const reportFetches = { onProgress: (message: string) => console.error(message) };
