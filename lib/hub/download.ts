// Brings one file into `blobs/`. It is hashed as it arrives and gets its name only once the hash is right.
import { type Hash, randomUUID } from "node:crypto";
import { constants } from "node:fs";
import { type FileHandle, mkdir, open, readdir, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { KernelError } from "../errors.js";
import { hashFile } from "../variants/digest.js";
import { RECORDS } from "./cache-layout.js";
import type { HubClient } from "./client.js";
import { withLock } from "./download-lock.js";
import { hasCode } from "./failures.js";
import { displayUrl, httpFailureOf } from "./http-errors.js";
import { stampOf } from "./receipt.js";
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

/** A temporary file with the hash of what it holds. */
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
    // A short write means a full disk, which only the next write reports.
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
      writing.catch(() => undefined); // Reported by the next flush.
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

  /** Fetches the bytes that are missing and checks the whole. */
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

/** Takes over what an earlier process left of this blob. Of several takers, the rename lets one succeed. */
async function adoptLeftover(file: RepoFile, path: string): Promise<void> {
  const folder = dirname(path);
  const leftover = (await readdir(folder)).find(
    (name) => name.startsWith(file.oid) && name.endsWith(PARTIAL_SUFFIX),
  );
  if (leftover) await rename(join(folder, leftover), path).catch(() => undefined);
}

async function fill(source: BlobSource, path: string): Promise<void> {
  const resumable = source.file.size >= RESUMABLE_BYTES;
  if (resumable) await adoptLeftover(source.file, path);
  const handle = await open(path, constants.O_WRONLY | constants.O_CREAT);
  const partial = new PartialBlob(source, handle);
  try {
    if (resumable) await partial.resumeFrom(path);
    await partial.complete().catch(async (error: unknown) => {
      // The fault may lie in the resumed part or have been a passing one, so the file gets one fresh start.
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

export async function downloadBlob(cache: RepoCache, source: BlobSource): Promise<void> {
  const { file, client } = source;
  const blob = cache.blob(file);
  const download = async () => {
    if (await cache.holds(blob, file)) return;
    const path = `${blob}.${randomUUID()}${PARTIAL_SUFFIX}`;
    await mkdir(dirname(blob), { recursive: true });
    await fill(source, path);
    if (!stampOf(path)) return download(); // This process was paused for so long that another took over.
    await rename(path, blob);
    await cache.markVerified(file, stampOf(blob)!);
  };
  await withLock(join(cache.folder, RECORDS, `${file.oid}.lock`), download, client.options.signal);
  source.onBytes?.(file.size);
}
