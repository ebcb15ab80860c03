// Reads `kernels.lock`. This is on the path of every load, so it checks the shape without a schema library.
import { readFileSync } from "node:fs";
import { KernelError, messageOf } from "../base/errors.js";
import { checkRequest, isCommit } from "./cache-layout.js";
import type { Selector } from "./types.js";

export const LOCKFILE = "kernels.lock";

/** A dependency and the commit that it is pinned to. */
export interface Pin extends Selector {
  repo: string;
  commit: string;
}

/** A version or revision, with its commit if that is known without asking the Hub. */
export interface Target extends Selector {
  commit?: string;
}

interface LockEntry {
  dependency?: Selector & { "repo-id"?: string };
  lock?: { commit?: string };
  /** With `sha`, the shape that Python's `kernels` wrote before 0.17. */
  repo_id?: string;
  sha?: string;
}

function toPin(entry: LockEntry | null): Pin {
  const { version, revision, "repo-id": repo = entry?.repo_id } = entry?.dependency ?? {};
  const commit = entry?.lock?.commit ?? entry?.sha;
  if (!repo || !isCommit(commit)) throw new Error("an entry lacks its repo id or its full commit id");
  checkRequest(repo, { version, revision });
  return { repo, version, revision, commit };
}

export function readLockfile(path: string): Pin[] {
  try {
    const entries: unknown = JSON.parse(readFileSync(path, "utf8").replace(/^\uFEFF/, ""));
    if (!Array.isArray(entries)) throw new Error("it is not a list");
    return entries.map(toPin);
  } catch (cause) {
    const message = `${path} is not a lockfile in UTF-8 JSON (${messageOf(cause)}). Run \`node-kernels lock\`.`;
    throw new KernelError("INVALID_FILE", message, { cause });
  }
}

/** Writes the format that Python's `kernels` reads. Python rejects unknown keys, so there is no format version. */
export function formatLockfile(pins: readonly Pin[]): string {
  const entries = pins.map(({ repo, version, revision, commit }) => ({
    dependency: { "repo-id": repo, version, revision },
    lock: { commit },
  }));
  return `${JSON.stringify(entries, null, 2)}\n`;
}

/** Fills in the commit if the revision is a commit id or a pin matches. With no version or revision, any pin does. */
export function applyPins(repo: string, { version, revision }: Selector, pins: readonly Pin[]): Target {
  if (isCommit(revision)) return { revision, commit: revision };
  const any = version === undefined && revision === undefined;
  const pin = pins.find(
    (pin) => pin.repo === repo && (any || (pin.version === version && pin.revision === revision)),
  );
  return pin ?? { version, revision };
}
