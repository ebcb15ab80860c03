// Unpacks a downloaded wheel with the layout of `pip install --target`.
import { createReadStream, createWriteStream, read } from "node:fs";
import { mkdir, open } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { fromRandomAccessReaderPromise, RandomAccessReader } from "yauzl";
import { type ByteRange, memberFilter, type PinnedWheel } from "./pin.js";

const READ_BYTES = 1024 * 1024;

/** Shows a file of joined ranges to the zip reader as the wheel that they were cut from. */
class RangesReader extends RandomAccessReader {
  constructor(
    private readonly path: string,
    private readonly descriptor: number,
    private readonly ranges: readonly ByteRange[],
  ) {
    super();
  }

  /** Where a byte of the wheel lies in the file. */
  #locate(position: number): number {
    return this.ranges.reduce((sum, [start, end]) => sum + Math.max(0, Math.min(position, end) - start), 0);
  }

  override _readStreamForRange(start: number, end: number): Readable {
    const range = { start: this.#locate(start), end: this.#locate(end) - 1 };
    return createReadStream(this.path, { ...range, highWaterMark: READ_BYTES });
  }

  override read(
    buffer: Buffer,
    offset: number,
    length: number,
    position: number,
    done: (error: Error | null) => void,
  ) {
    read(this.descriptor, buffer, offset, length, this.#locate(position), done);
  }
}

/** A wheel keeps programs, and sometimes everything, in subfolders of `NAME.data`. */
function installedPath(member: string): string {
  return member.replace(/^[^/]+\.data\/(\w+)\//, (_, kind) => (kind === "scripts" ? "bin/" : ""));
}

/**
 * Writes the members that match `members` into `folder`. None can leave it: yauzl refuses absolute paths and `..`,
 * and every member becomes a plain file, even one that is marked as a link.
 */
export async function unpackWheel(
  path: string,
  { ranges }: PinnedWheel,
  folder: string,
  members?: string,
  signal?: AbortSignal,
): Promise<void> {
  const isWanted = memberFilter(members);
  const file = await open(path);
  try {
    const zip = await fromRandomAccessReaderPromise(
      new RangesReader(path, file.fd, ranges),
      ranges.at(-1)![1],
    );
    for await (const entry of zip.eachEntry()) {
      if (!isWanted(entry.fileName)) continue;
      const installed = installedPath(entry.fileName);
      const isProgram = installed.startsWith("bin/") || (entry.externalFileAttributes >>> 16) & 0o111;
      const target = join(folder, installed);
      await mkdir(dirname(target), { recursive: true });
      const contents = await zip.openReadStreamPromise(entry);
      await pipeline(contents, createWriteStream(target, { mode: isProgram ? 0o777 : 0o666 }), { signal });
    }
  } finally {
    await file.close();
  }
}
