import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { ensurePackages } from "../../lib/toolchain/packages.js";

/** Runs a script that needs `transformers`, with `$PYTHON` or else the one that toolchain.json pins. Gives its stdout. */
export async function runTransformers(
  script: string,
  args: string[] = [],
  env: object = {},
): Promise<string> {
  const python = process.env.PYTHON ?? join(await ensurePackages("transformers"), "bin/python");
  const options = { maxBuffer: Infinity, env: { ...process.env, ...env } };
  return (await promisify(execFile)(python, [script, ...args], options)).stdout;
}
