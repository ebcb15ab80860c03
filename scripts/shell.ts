import { spawnSync, type SpawnSyncOptions } from "node:child_process";
import { messageOf } from "../lib/errors.js";
import { packageRoot } from "../lib/toolchain/declaration.js";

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

export const reportFetches = { onProgress: (message: string) => console.error(message) };
