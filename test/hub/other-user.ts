// Runs scripts as a container often does: as a user id with no name, no home folder and no files.
import { execFile, execFileSync } from "node:child_process";
import { chmodSync } from "node:fs";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { projectRoot } from "../support/process.js";

function run(script: string, env = {}) {
  const { PATH, HF_ENDPOINT } = process.env;
  return promisify(execFile)(process.execPath, ["--input-type=module", "--eval", script], {
    uid: 54321,
    gid: 54321,
    cwd: projectRoot,
    env: { PATH, HF_ENDPOINT, ...env },
    timeout: 60_000,
  });
}

/** Only root can change user, and that user must be able to read Node and the checkout. */
export async function canDropPrivileges(): Promise<boolean> {
  try {
    return Boolean(await run('(await import("node:fs")).readFileSync("dist/index.js");'));
  } catch {
    return false;
  }
}

/** With `shared`, anyone may add files to the cache, but only a file's owner may delete it. */
export function runUnprivileged(script: string, cache: string, access: "read-only" | "shared") {
  chmodSync(dirname(cache), 0o755);
  if (access === "read-only") execFileSync("chmod", ["-R", "a+rX", cache]);
  else execFileSync("find", [cache, "-type", "d", "-exec", "chmod", "1777", "{}", "+"]);
  return run(script, { HF_HUB_CACHE: cache });
}
