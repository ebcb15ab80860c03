import { createHash, type Hash } from "node:crypto";
import { existsSync } from "node:fs";
import { copyFile, link, mkdir, readFile, rm, symlink, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { replaceFile, stampOf } from "../base/files.js";
import { hashFile } from "../base/hash-file.js";
import { isCommit, RECORDS, repoFolder } from "./cache-layout.js";
import { isSet } from "./settings.js";
import type { RepoFile, RepoType } from "./types.js";

export function isLfs(file: RepoFile): boolean {
  return file.oid.length === 64;
}

/** A hash that gives `file.oid` once it has been fed the file's bytes. */
export function startHash(file: RepoFile): Hash {
  return isLfs(file) ? createHash("sha256") : createHash("sha1").update(`blob ${file.size}\0`);
}

/** One repo's folder in the cache: `blobs/`, `snapshots/` and `refs/` as Python keeps them, and our records. */
export class RepoCache {
  readonly folder: string;

  constructor(
    readonly type: RepoType,
    readonly repo: string,
  ) {
    this.folder = repoFolder(type, repo);
  }

  blob(file: RepoFile): string {
    return join(this.folder, "blobs", file.oid);
  }

  snapshot(commit: string, path = ""): string {
    return join(this.folder, "snapshots", commit, path);
  }

  has(path: string): boolean {
    return existsSync(join(this.folder, path));
  }

  read(path: string): Promise<string | undefined> {
    return readFile(join(this.folder, path), "utf8").catch(() => undefined);
  }

  /** The commit that a file such as `refs/v1` holds. */
  async readCommit(path: string): Promise<string | undefined> {
    const commit = (await this.read(path))?.trim();
    return isCommit(commit) ? commit : undefined;
  }

  /** Writes a ref or one of our records. Failures are ignored, so that a read-only cache still loads. */
  async record(path: string, text: string): Promise<void> {
    if ((await this.read(path)) === text) return;
    try {
      // Python's cache scanner takes a repo without this folder for a damaged one.
      await mkdir(join(this.folder, "snapshots"), { recursive: true });
      await this.#replace(join(this.folder, path), (temporary) => writeFile(temporary, text));
    } catch {
      // Only blobs and snapshot links are essential to this load, and writing those does throw.
    }
  }

  async forget(path: string): Promise<void> {
    await rm(join(this.folder, path), { force: true }).catch(() => undefined);
  }

  #replace(path: string, create: (temporary: string) => Promise<void>): Promise<void> {
    return replaceFile(path, create, join(this.folder, RECORDS));
  }

  /** Records that the file with this stamp has `file`'s hash, so that it need not be hashed again. */
  markVerified(file: RepoFile, stamp: string): Promise<void> {
    return this.record(`${RECORDS}/verified/${file.oid}-${stamp}`, "");
  }

  /** Whether `path` holds exactly `file`. It is hashed only if it has changed since it last passed. */
  async holds(path: string, file: RepoFile): Promise<boolean> {
    const stamp = stampOf(path);
    if (!stamp?.startsWith(`${file.size}-`)) return false;
    if (this.has(`${RECORDS}/verified/${file.oid}-${stamp}`)) return true;
    if ((await hashFile(startHash(file), path)).digest("hex") !== file.oid) return false;
    await this.markVerified(file, stamp);
    return true;
  }

  /** The path of a copy of `file` with the right hash, if the cache has one. */
  async find(commit: string, file: RepoFile): Promise<string | undefined> {
    for (const path of [this.snapshot(commit, file.path), this.blob(file)]) {
      if (await this.holds(path, file)) return path;
    }
    return undefined;
  }

  /**
   * Puts a blob into a snapshot as a relative symlink. Windows allows those only in Developer Mode, so a hard link
   * comes next, and a copy last.
   */
  async link(commit: string, file: RepoFile): Promise<void> {
    const [path, blob] = [this.snapshot(commit, file.path), this.blob(file)];
    if (await this.holds(path, file)) return;
    const create = async (temporary: string) => {
      const withoutSymlink = () => link(blob, temporary).catch(() => copyFile(blob, temporary));
      if (isSet("HF_HUB_DISABLE_SYMLINKS")) await withoutSymlink();
      else await symlink(relative(dirname(path), blob), temporary, "file").catch(withoutSymlink);
    };
    await this.#replace(path, create).catch(async (error: unknown) => {
      // On Windows, a file that another process has put there and loaded meanwhile cannot be replaced.
      if (!(await this.holds(path, file))) throw error;
    });
  }
}
