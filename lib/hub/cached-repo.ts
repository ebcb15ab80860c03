import { existsSync } from "node:fs";
import { readdir, readlink, stat } from "node:fs/promises";
import { basename, join, posix } from "node:path";
import { KernelError } from "../base/errors.js";
import { isBytecode } from "./variants/digest.js";
import { cacheRoot, isCommit, KERNEL_REPO_TYPES } from "./cache-layout.js";
import { type DeclaredTrust, declaresTrust } from "./declared-trust.js";
import { NEW_OWNER_RECORD, TRUST_RECORD } from "./receipt.js";
import { RepoCache } from "./repo-cache.js";
import { Repo, untrusted } from "./repo.js";
import type { Listing, RepoFile } from "./types.js";

/** Hugging Face's own organisation. It is trusted by name, because a cache that Python filled has no trust record. */
const ALWAYS_TRUSTED = "kernels-community";

interface PythonTree {
  format_version: number;
  files: Record<string, { size: number; blob_id: string; lfs_sha256?: string }>;
}

/** The cached part of a repo, whether this package or Python downloaded it. Makes no request. */
export class CachedRepo extends Repo {
  static open(name: string, revision?: string, types = KERNEL_REPO_TYPES): CachedRepo {
    const caches = types.map((type) => new RepoCache(type, name));
    const wanted = isCommit(revision) ? `snapshots/${revision}` : `refs/${revision ?? ""}`;
    return new CachedRepo(
      caches.find((cache) => cache.has(wanted)) ?? caches.find((cache) => cache.has("")) ?? caches[0]!,
    );
  }

  async branches(): Promise<ReadonlyMap<string, string>> {
    const branches = new Map<string, string>();
    for (const name of await readdir(join(this.cache.folder, "refs")).catch(() => [])) {
      const commit = await this.cache.readCommit(`refs/${name}`);
      if (commit) branches.set(name, commit);
    }
    return branches;
  }

  async commitOf(revision: string): Promise<string> {
    const commit = isCommit(revision) ? revision : await this.cache.readCommit(`refs/${revision}`);
    if (!commit || !this.cache.has(`snapshots/${commit}`)) throw this.missing(`revision "${revision}"`);
    return commit;
  }

  async list(commit: string, folder: string, recursive: boolean): Promise<Listing> {
    const saved = await this.#readJson<Listing>(this.listingPath(commit, folder, recursive));
    if (Array.isArray(saved?.files)) return saved;
    const prefix = folder && `${folder}/`;
    const all = (await this.#pythonTree(commit)) ?? (await this.#walk(commit, folder));
    const files = all.filter(({ path }) => path.startsWith(prefix));
    if (recursive) return { files, folders: [] };
    const parts = (file: RepoFile) => file.path.slice(prefix.length).split("/");
    const folders = new Set(files.flatMap((file) => parts(file).slice(0, -1).slice(0, 1)));
    return { files: files.filter((file) => parts(file).length === 1), folders: [...folders] };
  }

  async #readJson<T>(path: string): Promise<T | undefined> {
    try {
      return JSON.parse((await this.cache.read(path)) ?? "") as T;
    } catch {
      return undefined;
    }
  }

  /** The whole listing, which newer releases of huggingface_hub save. */
  async #pythonTree(commit: string): Promise<RepoFile[] | undefined> {
    const tree = await this.#readJson<PythonTree>(`trees/${commit}.json`);
    if (tree?.format_version !== 1) return undefined;
    return Object.entries(tree.files).map(([path, file]) => ({
      path,
      size: file.size,
      oid: file.lfs_sha256 ?? file.blob_id,
    }));
  }

  /** Lists a snapshot that has no saved listing. A symlink's target is the file's hash; a plain file fails its check. */
  async #walk(commit: string, folder: string): Promise<RepoFile[]> {
    const files: RepoFile[] = [];
    for (const entry of await readdir(this.cache.snapshot(commit, folder), { withFileTypes: true }).catch(
      () => [],
    )) {
      const path = posix.join(folder, entry.name);
      if (isBytecode(path)) continue;
      if (entry.isDirectory()) {
        files.push(...(await this.#walk(commit, path)));
        continue;
      }
      const link = this.cache.snapshot(commit, path);
      const { size } = await stat(link).catch(() => ({ size: -1 }));
      files.push({ path, size, oid: entry.isSymbolicLink() ? basename(await readlink(link)) : "unknown" });
    }
    return files;
  }

  async checkTrust(trusted: DeclaredTrust): Promise<void> {
    if (this.cache.has(TRUST_RECORD)) return;
    const owners = [this.name.split("/")[0]!];
    if (this.cache.has(NEW_OWNER_RECORD)) owners.push((await this.cache.read(NEW_OWNER_RECORD)) ?? "");
    const owner = owners.find((each) => !declaresTrust([ALWAYS_TRUSTED, ...trusted], this.name, each));
    if (owner === undefined) return;
    throw untrusted(this.name, owner, "without the Hub it cannot be shown to come from a trusted publisher");
  }

  missing(what: string): KernelError {
    return new KernelError("NOT_CACHED", `The cache (${cacheRoot()}) has no ${what} of ${this.name}.`);
  }

  checkAvailable(commit: string, files: readonly RepoFile[]): void {
    const isThere = (file: RepoFile) =>
      [this.cache.snapshot(commit, file.path), this.cache.blob(file)].some(existsSync);
    const absent = files.find((file) => !isThere(file));
    if (absent) throw this.missing(`copy of ${absent.path}`);
    // Python downloads metadata.json alone when it inspects a variant, and that is not a usable copy.
    if (files.length < 2) throw this.missing("complete copy of this variant");
  }

  protected fetch(commit: string, [file]: readonly RepoFile[]): Promise<void> {
    const path = this.cache.snapshot(commit, file!.path);
    if (!existsSync(path)) return Promise.reject(this.missing(`copy of ${file!.path}`));
    const message = `${path} does not match its recorded hash. Loading it once with the Hub in reach repairs it.`;
    return Promise.reject(new KernelError("INTEGRITY", message));
  }
}
