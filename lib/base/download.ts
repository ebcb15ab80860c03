// A resumable download that is checked by its hash. Each download creates a temporary file that nothing else writes
// to, and hashes exactly the bytes that it puts there. So its result is right whatever other processes do, and
// whether or not the caller's lock works.
import { type Hash, randomUUID } from "node:crypto";
import { constants, statSync } from "node:fs";
import { copyFile, type FileHandle, mkdir, open, readdir, rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { KernelError } from "./errors.js";
import { hashFile } from "./hash-file.js";
import { displayUrl, httpFailureOf } from "./http-errors.js";
import type { Reply } from "./http-transport.js";

/** Bytes gathered for one write. The next batch is received and hashed while this one goes to disk. */
const BATCH_BYTES = 1024 * 1024;
/** Smaller files are not worth keeping for a later process to resume. */
const RESUMABLE_BYTES = 1024 * 1024;
const PARTIAL_SUFFIX = ".node-kernels.incomplete";

export interface Download {
  readonly url: URL;
  readonly size: number;
  /** In hexadecimal, as `startHash` must give it. */
  readonly digest: string;
  readonly startHash: () => Hash;
  /** Requests the bytes from `offset` on. They may come in several replies, which are passed to `append` in order. */
  readonly request: (offset: number, append: (reply: Reply) => Promise<void>) => Promise<void>;
  readonly retrying: (attempt: () => Promise<void>, progress: () => number) => Promise<void>;
  /** Called with the number of bytes that are there so far. */
  readonly onBytes?: (loaded: number) => void;
}

const isCorrupt = (error: unknown) => error instanceof KernelError && error.code === "INTEGRITY";

/** A temporary file, and the running hash of its contents. */
class PartialFile {
  #hash: Hash;
  size = 0;

  constructor(
    private readonly source: Download,
    private readonly handle: FileHandle,
  ) {
    this.#hash = source.startHash();
  }

  async resumeFrom(path: string): Promise<void> {
    await hashFile(this.#hash, path);
    this.size = (await this.handle.stat()).size;
  }

  async reset(): Promise<void> {
    await this.handle.truncate();
    this.#hash = this.source.startHash();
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

  async #append({ status, body }: Reply): Promise<void> {
    const { size, onBytes } = this.source;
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
        if (this.size + chunk.length > size) throw this.#corrupt(`is larger than the listed ${size} bytes`);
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
  }

  async #fetchRest(): Promise<void> {
    const { url, size, request } = this.source;
    if (this.size >= size) return;
    let declaredLength = false;
    await request(this.size, (reply) => {
      declaredLength = reply.headers.has("content-length");
      return this.#append(reply);
    });
    if (this.size === size) return;
    const fault = `ended after ${this.size} of ${size} bytes`;
    // Without a declared length, a cut connection looks like the end of the body.
    if (declaredLength) throw this.#corrupt(fault);
    throw new KernelError("HUB_UNAVAILABLE", `The download of ${displayUrl(url)} ${fault}.`);
  }

  /** Fetches the missing bytes, and checks the hash of the whole file. */
  async complete(): Promise<void> {
    const { retrying, digest } = this.source;
    await retrying(
      () => this.#fetchRest(),
      () => this.size,
    );
    const found = this.#hash.digest("hex");
    if (found !== digest) throw this.#corrupt(`has the hash ${found} instead of ${digest}`);
  }
}

/**
 * Copies the longest partial download of `target` to `path`, and deletes all of them. Renaming it would be cheaper,
 * but its writer may be alive, and would go on writing through its open handle.
 */
async function copyLeftover(target: string, path: string): Promise<boolean> {
  const folder = dirname(path);
  const leftovers = (await readdir(folder))
    .filter((name) => name.startsWith(basename(target)) && name.endsWith(PARTIAL_SUFFIX))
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

/**
 * Downloads into a new file beside `target`, and gives that file's path once its hash is right. Until the caller
 * renames the file, a later download of `target` with `resume` set takes it over.
 */
export async function downloadBeside(target: string, source: Download, resume: boolean): Promise<string> {
  const path = `${target}.${randomUUID()}${PARTIAL_SUFFIX}`;
  await mkdir(dirname(path), { recursive: true });
  const resumable = source.size >= RESUMABLE_BYTES;
  const resumed = resumable && resume && (await copyLeftover(target, path));
  const handle = await open(path, constants.O_WRONLY | constants.O_CREAT);
  const partial = new PartialFile(source, handle);
  try {
    if (resumed) await partial.resumeFrom(path);
    await partial.complete().catch(async (error: unknown) => {
      // The resumed part may be corrupt, or the fault may be transient, so try once more from byte 0.
      if (!isCorrupt(error) && httpFailureOf(error)?.status !== 416) throw error;
      await partial.reset();
      await partial.complete();
    });
  } catch (error) {
    if (!resumable || partial.size === 0 || isCorrupt(error)) await rm(path, { force: true });
    throw error;
  } finally {
    await handle.close();
  }
  return path;
}
