// Paths in the cache that we share with Python's huggingface_hub, and validation of the names that go into them.
import { join, resolve } from "node:path";
import { isWindows } from "../base/declaration.js";
import { KernelError } from "../base/errors.js";
import { requireHomeFolder } from "../base/home.js";
import type { RepoType, Selector } from "./types.js";

/** Kernels that predate the `kernel` type live in model repos. */
export const KERNEL_REPO_TYPES: readonly RepoType[] = ["kernel", "model"];

/** Our own records inside a repo's folder. The number is the version of their format. */
export const RECORDS = "node-kernels/1";

/** The first of these variables that is set, as an absolute path with `~`, `$VAR` and on Windows `%VAR%` expanded. */
export function pathVariable(...names: string[]): string | undefined {
  const name = names.find((each) => process.env[each]);
  if (!name) return undefined;
  const path = process.env[name]!.replace(/^~(?=$|[/\\])/, () => requireHomeFolder(name));
  const expanded = path.replace(
    isWindows ? /\$\w+|\$\{\w+\}|%\w+%/g : /\$\w+|\$\{\w+\}/g,
    (text) => process.env[text.replace(/\W/g, "")] ?? text,
  );
  return resolve(expanded);
}

export function hfHome(): string {
  return (
    pathVariable("HF_HOME") ??
    join(pathVariable("XDG_CACHE_HOME") ?? join(requireHomeFolder("HF_HOME"), ".cache"), "huggingface")
  );
}

/** The folder that holds every cached repo. */
export function cacheRoot(): string {
  return pathVariable("KERNELS_CACHE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") ?? join(hfHome(), "hub");
}

export function repoFolder(type: RepoType, repo: string): string {
  return join(cacheRoot(), `${type}s--${repo.replace("/", "--")}`);
}

export function isCommit(revision: unknown): revision is string & { length: 40 } {
  return typeof revision === "string" && /^[0-9a-f]{40}$/.test(revision);
}

export function isRepoId(repo: unknown): repo is `${string}/${string}` {
  return (
    typeof repo === "string" && /^\w[\w.-]{0,95}\/\w[\w.-]{0,95}$/.test(repo) && !/--|\.\.|\.git$/.test(repo)
  );
}

/** Names that Windows refuses, or takes for a drive, a device, a stream of another file or another name. */
const SPECIAL_ON_WINDOWS = /[:*?"<>|]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)/i;

/** Whether a `/`-separated path names an ordinary file inside the folder that it is joined to. */
export function isSafePath(path: string, windows = isWindows): boolean {
  const isSafeName = (name: string) => !/^\.{0,2}$/.test(name) && !(windows && SPECIAL_ON_WINDOWS.test(name));
  return !/[\\\p{Cc}\p{Cs}]/u.test(path) && path.split("/").every(isSafeName);
}

/** Refuses a repo id, version or revision that is not safe to put in a URL or a path. */
export function checkRequest(repo: string, { version, revision }: Selector = {}): void {
  const refuse = (found: unknown, needed: string) =>
    new KernelError(
      "INVALID_ARGUMENT",
      `${typeof found === "string" ? `"${found}"` : String(found)} is not ${needed}.`,
    );
  if (!isRepoId(repo))
    throw refuse(repo, 'a repo id of the form "owner/name" (letters, digits, "-", "_" and ".")');
  if (version !== undefined && revision !== undefined) {
    throw new KernelError("INVALID_ARGUMENT", `Give a version or a revision of ${repo}, not both.`);
  }
  if (version !== undefined && !(Number.isSafeInteger(version) && version >= 0)) {
    throw refuse(version, "a kernel version: that is a whole number, such as 1");
  }
  if (revision !== undefined && !(typeof revision === "string" && isSafePath(revision))) {
    throw refuse(revision, "a revision: that is the name of a branch or tag, or a commit id");
  }
}
