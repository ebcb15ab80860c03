import { readFile } from "node:fs/promises";
import { KernelError } from "../base/errors.js";
import { METADATA_FILE } from "./variants/metadata.js";
import { RECORDS } from "./cache-layout.js";
import type { DeclaredTrust } from "./declared-trust.js";
import type { RepoCache } from "./repo-cache.js";
import type { Listing, RepoFile } from "./types.js";

/** Files that are parsed, such as `metadata.json`, are read whole. */
const MAX_DOCUMENT_BYTES = 16 * 1024 * 1024;

/** A repo on the Hub (`RemoteRepo`) or in the cache (`CachedRepo`), so that one loader works online and offline. */
export abstract class Repo {
  constructor(readonly cache: RepoCache) {}

  get name(): string {
    return this.cache.repo;
  }

  /** The commit of each branch. */
  abstract branches(): Promise<ReadonlyMap<string, string>>;
  abstract commitOf(revision: string): Promise<string>;
  /** A folder that does not exist is empty. */
  abstract list(commit: string, folder: string, recursive: boolean): Promise<Listing>;
  /** Throws `UNTRUSTED` unless the repo's owner is a trusted kernel publisher, or is declared as trusted. */
  abstract checkTrust(trusted: DeclaredTrust): Promise<void>;
  /** The error for a revision or file that this view of the repo lacks. */
  abstract missing(what: string): KernelError;
  /** Throws unless these files could be installed. */
  abstract checkAvailable(commit: string, files: readonly RepoFile[]): void;
  /** Gets files that the cache lacks into `blobs/`. */
  protected abstract fetch(commit: string, files: readonly RepoFile[], report: boolean): Promise<void>;

  /** Where a listing is saved for use offline. */
  protected listingPath(commit: string, folder: string, recursive: boolean): string {
    return `${RECORDS}/listings/${commit}/${encodeURIComponent(folder)}.${recursive ? "all" : "top"}.json`;
  }

  /** Reads a small file, checked by its hash. It is not linked into the snapshot, where it would suggest a full variant. */
  async read(commit: string, file: RepoFile): Promise<Buffer> {
    if (file.size > MAX_DOCUMENT_BYTES) {
      const message = `${file.path} of ${this.name} has ${file.size} bytes; the limit is ${MAX_DOCUMENT_BYTES}.`;
      throw new KernelError("INVALID_FILE", message);
    }
    const path = await this.cache.find(commit, file);
    if (!path) await this.fetch(commit, [file], false);
    return readFile(path ?? this.cache.blob(file));
  }

  /** Makes checked copies of `files` appear in the commit's snapshot. */
  async install(commit: string, files: readonly RepoFile[]): Promise<void> {
    const absent: RepoFile[] = [];
    for (const file of files) if (!(await this.cache.find(commit, file))) absent.push(file);
    if (absent.length > 0) await this.fetch(commit, absent, true);
    // Loaders treat a folder with metadata.json as a complete variant, so that file is linked last.
    const isMetadata = (file: RepoFile) => Number(file.path.endsWith(`/${METADATA_FILE}`));
    for (const file of files.toSorted((a, b) => isMetadata(a) - isMetadata(b)))
      await this.cache.link(commit, file);
  }
}

export function untrusted(repo: string, owner: string, reason: string): KernelError {
  const trustEntry = `${owner}/${repo.split("/")[1]}`;
  return new KernelError(
    "UNTRUSTED",
    `${repo} holds native code that would run with your rights, and ${reason}. ` +
      `If you trust it, add "kernels": { "trust": ["${trustEntry}"] } to your package.json, or pass ` +
      "trustRemoteCode: true (--trust-remote-code on the command line).",
  );
}
