import { withRepoAccess } from "./access.js";
import { isCommit, RECORDS } from "./cache-layout.js";
import type { Repo } from "./repo.js";
import { isOffline } from "./settings.js";
import type { TransferOptions } from "./types.js";

/** One commit of a model repo. */
export interface ModelSnapshot {
  /** Where its files appear once they are downloaded. */
  readonly folder: string;
  /** Every file of the commit. In a cache with no saved listing, only the files that are there. */
  readonly paths: readonly string[];
  /** Whether the Hub is out of reach, so that asking for a file that the cache lacks fails the load. */
  readonly isOffline: boolean;
}

/** Gives the next paths to download, or undefined at the end. The first call for each commit gets its snapshot. */
export type NextBatch = (snapshot?: ModelSnapshot) => Promise<readonly string[] | undefined>;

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
  for (
    let batch = await nextBatch({ folder, paths: [...files.keys()], isOffline });
    batch;
    batch = await nextBatch()
  )
    await repo.install(commit, [...new Set(batch)].map(fileAt));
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
  // Python moves a ref as soon as it fetches any one file, so the last complete commit has its own record.
  const lastComplete = `${RECORDS}/last/model/@${encodeURIComponent(revision)}`;

  return withRepoAccess(
    { ...options, repo: name, target, types: ["model"], remedy },
    async (open, cached) => {
      const repo = await open(name, revision);
      // A pinned commit is tried in the cache first, and the Hub then supplies what is missing.
      const offline = cached && (!target.commit || isOffline());
      let commit: string | undefined;
      try {
        commit = await repo.commitOf(revision);
        const folder = await installBatches(repo, commit, nextBatch, offline);
        if (!target.commit) {
          for (const path of [lastComplete, `refs/${revision}`]) await repo.cache.record(path, commit);
        }
        return folder;
      } catch (error) {
        const previous = cached && !options.signal?.aborted && (await repo.cache.readCommit(lastComplete));
        if (!previous || previous === commit) throw error;
        return installBatches(repo, await repo.commitOf(previous), nextBatch, offline);
      }
    },
  );
}
