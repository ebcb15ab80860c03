// Downloads one file into `blobs/`. It gets the blob's name only once its hash is right, so a blob is never seen
// incomplete or unchecked.
import { rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { withLock } from "../base/download-lock.js";
import { type Download, downloadBeside } from "../base/download.js";
import { formatStamp, renameOver } from "../base/files.js";
import { RECORDS } from "./cache-layout.js";
import type { HubClient } from "./client.js";
import { type RepoCache, startHash } from "./repo-cache.js";
import type { RepoFile } from "./types.js";

export interface BlobSource {
  client: HubClient;
  url: URL;
  file: RepoFile;
  /** Called with the number of this file's bytes that are there so far. */
  onBytes?: (loaded: number) => void;
}

/** Renames a checked file to its blob's name. False if another process has deleted it as a leftover. */
async function publish(cache: RepoCache, file: RepoFile, path: string): Promise<boolean> {
  const blob = cache.blob(file);
  try {
    const { ino, mtimeNs } = await stat(path, { bigint: true });
    await renameOver(path, blob);
    // huggingface_hub checks no hash, and may have replaced the blob again already.
    const now = await stat(blob, { bigint: true });
    if (now.ino !== ino || now.mtimeNs !== mtimeNs) return await cache.holds(blob, file);
    await cache.markVerified(file, formatStamp(now));
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return false;
    // On Windows, a blob that another process has finished and loaded meanwhile cannot be replaced.
    if (!(await cache.holds(blob, file))) throw error;
    await rm(path, { force: true });
    return true;
  }
}

export async function downloadBlob(cache: RepoCache, source: BlobSource): Promise<void> {
  const { file, client, url, onBytes } = source;
  const blob = cache.blob(file);
  const transfer: Download = {
    url,
    size: file.size,
    digest: file.oid,
    startHash: () => startHash(file),
    request: (offset, append) => client.stream(url, offset, append),
    retrying: (attempt, progress) => client.retrying(attempt, progress),
    onBytes,
  };
  const download = async (resume: boolean) =>
    (await cache.holds(blob, file)) || publish(cache, file, await downloadBeside(blob, transfer, resume));
  const lock = join(cache.folder, RECORDS, `${file.oid}.lock`);
  // Only the first attempt resumes. Otherwise two live downloads could keep deleting each other's files.
  let resume = true;
  while (!(await withLock(lock, () => download(resume), client.options.signal))) resume = false;
  onBytes?.(file.size);
}
