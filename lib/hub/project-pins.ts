// Finds the `kernels.lock` of the running program.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { LOCKFILE, type Pin, readLockfile } from "./lockfile.js";
import { ancestors, installingFolders, sourceFolders } from "./program-folders.js";

/** The folders that may hold the lockfile, in order of precedence. `docs/hub.md` lists the same order. */
function* candidateFolders(): Generator<string> {
  yield* sourceFolders();
  yield* ancestors(process.cwd());
  yield* installingFolders();
}

/** The pins of the running program. Call it before any `await`, while the caller's code is on the stack. */
export function projectPins(): Pin[] {
  for (const folder of candidateFolders()) {
    const path = join(folder, LOCKFILE);
    if (existsSync(path)) return readLockfile(path);
  }
  return [];
}
