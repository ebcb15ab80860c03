import { join } from "node:path";
import { KernelError } from "../base/errors.js";
import { withRepoAccess } from "./access.js";
import { isCommit, RECORDS } from "./cache-layout.js";
import type { RemoteRepo } from "./remote-repo.js";
import type { Repo } from "./repo.js";
import { isOffline } from "./settings.js";
import type { RepoFile, TransferOptions } from "./types.js";

/** One commit of a model repo. */
export interface ModelSnapshot {
  /** Where its files appear once they are downloaded. */
  readonly folder: string;
  /** A folder of the cache for what the caller derives from this commit. It may not exist yet. */
  readonly derived: string;
  /** Every file of the commit. In a cache with no saved listing, only the files that are there. */
  readonly paths: readonly string[];
  /** Whether the Hub is out of reach, so that asking for a file that the cache lacks fails the load. */
  readonly isOffline: boolean;
}

/** The first bytes of a file, and the size of the whole. */
export interface FileStart {
  readonly bytes: Uint8Array;
  readonly size: number;
}

/** Paths to download, or a request for up to `length` bytes of a file's start. Those are neither cached nor hashed. */
export type Batch = readonly string[] | { readonly path: string; readonly length: number };

/**
 * Gives the next batch, or undefined at the end. The first call for each commit gets its snapshot, and the call after
 * a request for a file's start gets that.
 */
export type NextBatch = (news?: ModelSnapshot | FileStart) => Promise<Batch | undefined>;

async function fetchStart(
  repo: Repo | RemoteRepo,
  commit: string,
  { path, size }: RepoFile,
  length: number,
): Promise<FileStart> {
  if (!("client" in repo)) throw repo.missing(`copy of ${path}`);
  const { client } = repo;
  const encoded = path.split("/").map(encodeURIComponent).join("/");
  const url = new URL(`${client.repoUrl("model", repo.name)}/resolve/${commit}/${encoded}`);
  const bytes = new Uint8Array(Math.min(length, size));
  // Hanging up early works with mirrors that ignore Range, too.
  const read = () =>
    client.stream(url, 0, async ({ body }) => {
      let filled = 0;
      for await (const chunk of body) {
        bytes.set(chunk.subarray(0, bytes.length - filled), filled);
        if ((filled += chunk.length) >= bytes.length) return;
      }
      throw new KernelError(
        "HUB_UNAVAILABLE",
        `${path} of ${repo.name} ended after ${filled} of ${size} bytes.`,
      );
    });
  if (bytes.length > 0) await client.retrying(read);
  return { bytes, size };
}

async function installBatches(
  repo: Repo,
  commit: string,
  nextBatch: NextBatch,
  isOffline: boolean,
): Promise<string> {
  const folder = repo.cache.snapshot(commit);
  const files = new Map((await repo.list(commit, "", true)).files.map((file) => [file.path, file]));
  const fileAt = (path: string) => {
    const file = files.get(path);
    if (!file) throw repo.missing(`file ${path}`);
    return file;
  };
  const derived = join(repo.cache.folder, RECORDS, "derived", commit);
  let batch = await nextBatch({ folder, derived, paths: [...files.keys()], isOffline });
  while (batch) {
    if ("path" in batch) {
      batch = await nextBatch(await fetchStart(repo, commit, fileAt(batch.path), batch.length));
    } else {
      await repo.install(commit, [...new Set(batch)].map(fileAt));
      batch = await nextBatch();
    }
  }
  return folder;
}

/** Installs files of a model repo and returns the snapshot's folder. The ref moves only after the last batch. */
export function installModel(
  name: string,
  revision: string,
  nextBatch: NextBatch,
  options: TransferOptions,
): Promise<string> {
  const target = { revision, commit: isCommit(revision) ? revision : undefined };
  const remedy = "Load the model once with the Hub in reach; the cache can then be copied here.";
  // Python moves a ref as soon as it fetches any one file, and so does a load of the tokenizer alone or of another
  // GGUF file. So this record lists every commit at which a load was complete, the latest first.
  const completed = `${RECORDS}/last/model/@${encodeURIComponent(revision)}`;

  return withRepoAccess(
    { ...options, repo: name, target, types: ["model"], remedy },
    async (open, cached) => {
      const repo = await open(name, revision);
      // A pinned commit is tried in the cache first, and the Hub then supplies what is missing.
      const offline = cached && (!target.commit || isOffline());
      const earlier = ((await repo.cache.read(completed)) ?? "").split(/\s/).filter(isCommit);
      let commit: string | undefined;
      try {
        commit = await repo.commitOf(revision);
        const folder = await installBatches(repo, commit, nextBatch, offline);
        if (!target.commit) {
          await repo.cache.record(completed, [...new Set([commit, ...earlier])].join("\n"));
          await repo.cache.record(`refs/${revision}`, commit);
        }
        return folder;
      } catch (error) {
        for (const previous of cached ? earlier : []) {
          if (previous === commit || options.signal?.aborted) continue;
          try {
            return await installBatches(repo, await repo.commitOf(previous), nextBatch, offline);
          } catch {
            // The newest commit's error is the one to report.
          }
        }
        throw error;
      }
    },
  );
}
