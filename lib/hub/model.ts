// Downloads files of a model repo into the cache, each checked against its hash.
import { inBackground } from "./background.js";
import { checkRequest } from "./cache-layout.js";
import type { Batch, FileStart, ModelSnapshot, NextBatch } from "./install-model.js";
import type { TransferOptions } from "./types.js";

export interface ModelDownloadOptions extends TransferOptions {
  /** A branch, tag or commit; `main` by default. */
  revision?: string;
}

/**
 * A generator of the paths to download. Each batch is in the snapshot's folder before the generator resumes, so
 * it can read a config to choose the weights. It is started again if the download falls back to a cached commit.
 * A request for a file's start is answered as the value of its `yield`.
 */
export type DownloadPlan = (
  snapshot: ModelSnapshot,
) => Iterator<Batch, void, FileStart> | AsyncIterator<Batch, void, FileStart>;

/** Downloads what `plan` asks for, all from one commit, and returns the snapshot's folder. */
export async function downloadModel(
  repo: string,
  plan: DownloadPlan,
  options: ModelDownloadOptions = {},
): Promise<string> {
  const { revision = "main" } = options;
  checkRequest(repo, { revision });
  let batches: ReturnType<DownloadPlan>;
  const nextBatch: NextBatch = async (news) => {
    if (news && "folder" in news) batches = plan(news);
    const step = news && "bytes" in news ? batches.next(news) : batches.next();
    return (await step).value ?? undefined;
  };
  return inBackground("installModel", [repo, revision], options, { nextBatch });
}
