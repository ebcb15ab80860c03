// The publishers and repos that an application trusts, from `kernels.trust` in its package.json.
import { existsSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { KernelError, messageOf } from "../base/errors.js";
import { isRepoId } from "./cache-layout.js";
import { ancestors, entryScripts, installingFolders, isInstalled, sourceFolders } from "./program-folders.js";

/** Each entry is `owner` or `owner/name`. */
export type DeclaredTrust = readonly string[];

/** Whether the declaration covers `repo` in the hands of `owner`, who is not the one in its name after a transfer. */
export function declaresTrust(trusted: DeclaredTrust, repo: string, owner = repo.split("/")[0]!): boolean {
  return trusted.includes(owner) || trusted.includes(`${owner}/${repo.split("/")[1]}`);
}

const isEntry = (entry: unknown): entry is string =>
  typeof entry === "string" && (isRepoId(entry) || isRepoId(`${entry}/name`));

/** What one package.json declares, or `undefined` if it has no `kernels` key. */
function readDeclaration(path: string): DeclaredTrust | undefined {
  const text = existsSync(path) ? readFileSync(path, "utf8") : "";
  if (!text.includes('"kernels"')) return undefined;
  let kernels: { trust?: unknown } | undefined;
  try {
    ({ kernels } = JSON.parse(text.replace(/^\uFEFF/, "")) as { kernels?: object });
  } catch (cause) {
    throw new KernelError("INVALID_FILE", `${path} cannot be parsed: ${messageOf(cause)}`, { cause });
  }
  if (!kernels) return undefined;
  const { trust = [] } = kernels;
  if (Array.isArray(trust) && trust.every(isEntry)) return trust;
  throw new KernelError(
    "INVALID_FILE",
    `"kernels.trust" in ${path} must be a list such as ["owner", "other-owner/name"].`,
  );
}

function firstDeclaration(folders: Iterable<string>): DeclaredTrust {
  for (const folder of folders) {
    const trusted = readDeclaration(join(folder, "package.json"));
    if (trusted) return trusted;
  }
  return [];
}

/**
 * Unlike the lockfile's, this search leaves out the working directory of a script: running a program inside someone
 * else's folder must not let that folder choose whose native code is loaded.
 */
function* applicationFolders(): Generator<string> {
  yield* sourceFolders();
  if (entryScripts().length === 0) yield* ancestors(process.cwd());
  for (const folder of installingFolders()) if (!isInstalled(folder)) yield folder;
}

/** What the running program declares. Call it before any `await`, while the caller's code is on the stack. */
export const applicationTrust = () => firstDeclaration(applicationFolders());

/** What the project in a folder declares, for commands that fetch kernels and run none. */
export const projectTrust = (folder: string) => firstDeclaration(ancestors(resolve(folder)));
