import { withRepoAccess } from "./access.js";
import { isCommit } from "./cache-layout.js";
import type { TransferOptions } from "./types.js";

/** Installs the files of a model repo that `select` picks, and returns the snapshot's folder. */
export function installModel(
  repo: string,
  revision: string,
  select: (paths: string[]) => Promise<string[]>,
  options: TransferOptions,
): Promise<string> {
  const target = { revision, commit: isCommit(revision) ? revision : undefined };
  const remedy = "Load the model once with the Hub in reach; the cache can then be copied here.";
  return withRepoAccess({ ...options, repo, target, types: ["model"], remedy }, async (open) => {
    const source = await open(repo, revision);
    const commit = await source.commitOf(revision);
    const { files } = await source.list(commit, "", true);
    const wanted = new Set(await select(files.map(({ path }) => path)));
    await source.install(
      commit,
      files.filter(({ path }) => wanted.has(path)),
    );
    if (!target.commit) await source.cache.record(`refs/${revision}`, commit);
    return source.cache.snapshot(commit);
  });
}
