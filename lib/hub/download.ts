// Downloads one file into `blobs/`. Each download creates a temporary file that nothing else writes to, hashes
// exactly the bytes that it puts there, and renames the file to the blob's name only if the hash is right. So a
// blob is never seen incomplete or unchecked, whatever other processes do and whether or not the lock works.
import { type Hash, randomUUID } from "node:crypto";
import { constants, statSync } from "node:fs";
import { copyFile, type FileHandle, mkdir, open, readdir, rename, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { KernelError } from "../base/errors.js";
import { formatStamp } from "../base/files.js";
import { hashFile } from "./variants/digest.js";
import { RECORDS } from "./cache-layout.js";
import type { HubClient } from "./client.js";
import { withLock } from "./download-lock.js";
import { hasCode } from "./failures.js";
import { displayUrl, httpFailureOf } from "./http-errors.js";
import { type RepoCache, startHash } from "./repo-cache.js";
import type { Reply } from "./transport.js";
import type { RepoFile } from "./types.js";

/** Bytes gathered for one write. The next batch is received and hashed while this one goes to disk. */
const BATCH_BYTES = 1024 * 1024;
/** Smaller files are not worth keeping for a later process to resume. */
const RESUMABLE_BYTES = 1024 * 1024;
const PARTIAL_SUFFIX = ".node-kernels.incomplete";

export interface BlobSource {
  client: HubClient;
  url: URL;
  file: RepoFile;
  /** Called with the number of this file's bytes that are there so far. */
  onBytes?: (loaded: number) => void;
}

/** A temporary file, and the running hash of its contents. */
class PartialBlob {
  #hash: Hash;
  size = 0;

  constructor(
    private readonly source: BlobSource,
    private readonly handle: FileHandle,
  ) {
    this.#hash = startHash(source.file);
  }

  async resumeFrom(path: string): Promise<void> {
    await hashFile(this.#hash, path);
    this.size = (await this.handle.stat()).size;
  }

  async reset(): Promise<void> {
    await this.handle.truncate();
    this.#hash = startHash(this.source.file);
    this.size = 0;
  }

  #corrupt(fault: string): KernelError {
    const message = `The download of ${displayUrl(this.source.url)} ${fault}, so it was discarded. Try again; if it recurs, check the proxy or mirror.`;
    return new KernelError("INTEGRITY", message);
  }

  async #write(chunks: Uint8Array[], position: number): Promise<void> {
    let { bytesWritten } = await this.handle.writev(chunks, position);
    const length = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
    // On a full disk a write comes back short, and only the next write fails with ENOSPC.
    while (bytesWritten < length) {
      const rest = Buffer.concat(chunks).subarray(bytesWritten);
      bytesWritten += (await this.handle.write(rest, 0, rest.length, position + bytesWritten)).bytesWritten;
    }
  }

  async #append({ status, headers, body }: Reply): Promise<void> {
    const { file, onBytes } = this.source;
    // A server that ignores Range sends the whole file.
    if (status !== 206) await this.reset();
    let batch: Uint8Array[] = [];
    let flushed = this.size;
    let writing = Promise.resolve();
    const flush = async () => {
      await writing;
      if (batch.length === 0) return;
      writing = this.#write(batch, flushed);
      writing.catch(() => undefined); // The next flush reports the failure.
      [batch, flushed] = [[], this.size];
    };
    try {
      for await (const chunk of body) {
        if (this.size + chunk.length > file.size)
          throw this.#corrupt(`is larger than the listed ${file.size} bytes`);
        this.#hash.update(chunk);
        this.size += chunk.length;
        batch.push(chunk);
        if (this.size - flushed < BATCH_BYTES) continue;
        await flush();
        onBytes?.(this.size);
      }
    } finally {
      await flush();
      await writing;
    }
    if (this.size === file.size) return;
    const fault = `ended after ${this.size} of ${file.size} bytes`;
    // Without a declared length, a cut connection looks like the end of the body.
    if (headers.has("content-length")) throw this.#corrupt(fault);
    throw new KernelError("HUB_UNAVAILABLE", `The download of ${displayUrl(this.source.url)} ${fault}.`);
  }

  /** Fetches the missing bytes, and checks the hash of the whole file. */
  async complete(): Promise<void> {
    const { client, url, file } = this.source;
    const fetchRest = async () => {
      if (this.size < file.size) await client.stream(url, this.size, (reply) => this.#append(reply));
    };
    await client.retrying(fetchRest, () => this.size);
    const found = this.#hash.digest("hex");
    if (found !== file.oid) throw this.#corrupt(`has the hash ${found} instead of ${file.oid}`);
  }
}

/**
 * Copies the longest partial download of `file` to `path`, and deletes all of them. Renaming it would be cheaper,
 * but its writer may be alive, and would go on writing through its open handle.
 */
async function copyLeftover(file: RepoFile, path: string): Promise<boolean> {
  const folder = dirname(path);
  const leftovers = (await readdir(folder))
    .filter((name) => name.startsWith(file.oid) && name.endsWith(PARTIAL_SUFFIX))
    .map((name) => join(folder, name));
  const sizeOf = (leftover: string) => statSync(leftover, { throwIfNoEntry: false })?.size ?? 0;
  const [longest] = leftovers.sort((a, b) => sizeOf(b) - sizeOf(a));
  if (!longest) return false;
  // If the copy fails, for lack of permission or of space, the download starts from byte 0.
  const copied = await copyFile(longest, path, constants.COPYFILE_FICLONE).then(
    () => true,
    () => rm(path, { force: true }).then(() => false),
  );
  for (const leftover of leftovers) await rm(leftover, { force: true }).catch(() => undefined);
  return copied;
}

async function fill(source: BlobSource, path: string, resume: boolean): Promise<void> {
  const resumable = source.file.size >= RESUMABLE_BYTES;
  const resumed = resumable && resume && (await copyLeftover(source.file, path));
  const handle = await open(path, constants.O_WRONLY | constants.O_CREAT);
  const partial = new PartialBlob(source, handle);
  try {
    if (resumed) await partial.resumeFrom(path);
    await partial.complete().catch(async (error: unknown) => {
      // The resumed part may be corrupt, or the fault may be transient, so try once more from byte 0.
      if (!hasCode(error, "INTEGRITY") && httpFailureOf(error)?.status !== 416) throw error;
      await partial.reset();
      await partial.complete();
    });
  } catch (error) {
    if (!resumable || partial.size === 0 || hasCode(error, "INTEGRITY")) await rm(path, { force: true });
    throw error;
  } finally {
    await handle.close();
  }
}

/** Renames a checked file to its blob's name. False if another process has deleted it as a leftover. */
async function publish(cache: RepoCache, file: RepoFile, path: string): Promise<boolean> {
  const blob = cache.blob(file);
  try {
    const { ino, mtimeNs } = await stat(path, { bigint: true });
    await rename(path, blob);
    // huggingface_hub checks no hash, and may have replaced the blob again already.
    const now = await stat(blob, { bigint: true });
    if (now.ino !== ino || now.mtimeNs !== mtimeNs) return await cache.holds(blob, file);
    await cache.markVerified(file, formatStamp(now));
    return true;
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return false;
    throw error;
  }
}

export async function downloadBlob(cache: RepoCache, source: BlobSource): Promise<void> {
  const { file, client } = source;
  const blob = cache.blob(file);
  const download = async (resume: boolean) => {
    if (await cache.holds(blob, file)) return true;
    const path = `${blob}.${randomUUID()}${PARTIAL_SUFFIX}`;
    await mkdir(dirname(blob), { recursive: true });
    await fill(source, path, resume);
    return publish(cache, file, path);
  };
  const lock = join(cache.folder, RECORDS, `${file.oid}.lock`);
  // Only the first attempt resumes. Otherwise two live downloads could keep deleting each other's files.
  let resume = true;
  while (!(await withLock(lock, () => download(resume), client.options.signal))) resume = false;
  source.onBytes?.(file.size);
}
