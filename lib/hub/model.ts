import { withRepoAccess } from "./access.js";
import { checkRequest, isCommit } from "./cache-layout.js";
import type { TransferOptions } from "./types.js";

export interface ModelDownloadOptions extends TransferOptions {
  /** A branch, tag or commit; `main` by default. */
  revision?: string;
  /** Picks the files to fetch, by their path in the repo. */
  include: (path: string) => boolean;
}

/** Brings chosen files of a model repo into the cache, each checked by its hash, and returns the snapshot's folder. */
export async function downloadModelFiles(repo: string, options: ModelDownloadOptions): Promise<string> {
  const { revision = "main", include } = options;
  checkRequest(repo, { revision });
  const target = { revision, commit: isCommit(revision) ? revision : undefined };
  const remedy = "Load the model once with the Hub in reach; the cache can then be copied here.";
  return withRepoAccess({ ...options, repo, target, types: ["model"], remedy }, async (open) => {
    const source = await open(repo, revision);
    const commit = await source.commitOf(revision);
    const { files } = await source.list(commit, "", true);
    await source.install(
      commit,
      files.filter(({ path }) => include(path)),
    );
    if (!target.commit) await source.cache.record(`refs/${revision}`, commit);
    return source.cache.snapshot(commit);
  });
}
