import { inBackground } from "./background.js";
import { checkRequest } from "./cache-layout.js";
import type { TransferOptions } from "./types.js";

export interface ModelDownloadOptions extends TransferOptions {
  /** A branch, tag or commit; `main` by default. */
  revision?: string;
  /** Picks the files to fetch, by their path in the repo. */
  include: (path: string) => boolean;
}

/** Brings chosen files of a model repo into the cache, each checked by its hash, and returns the snapshot's folder. */
export async function downloadModelFiles(repo: string, options: ModelDownloadOptions): Promise<string> {
  const { revision = "main" } = options;
  checkRequest(repo, { revision });
  return inBackground("installModel", [repo, revision], options);
}
