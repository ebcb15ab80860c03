/** Writes safetensors files. */
import { realpath as realpathInNode } from "node:fs";
import { open, readlink, realpath, stat, type FileHandle } from "node:fs/promises";
import { basename, dirname, isAbsolute, join } from "node:path";
import { promisify } from "node:util";
import { checkOptions, invalidArgument, isPlainObject } from "../../base/arguments.js";
import { isWindows } from "../../base/declaration.js";
import { KernelError } from "../../base/errors.js";
import { replaceFile } from "../../base/files.js";
import { native } from "../native/binding.js";
import { asIoError, MAX_HEADER_BYTES, METADATA } from "./safetensors.js";
import { Snapshot } from "./snapshot.js";
import { Tensor } from "./tensor.js";

const CHUNK_BYTES = 32 * 1024 * 1024;

function checkHeaderSize(bytes: number): void {
  if (bytes <= MAX_HEADER_BYTES) return;
  throw new KernelError(
    "INVALID_ARGUMENT",
    `The names and metadata need a header of at least ${bytes} bytes, and safetensors allows ${MAX_HEADER_BYTES}. ` +
      "Store large data as a uint8 tensor, or save several files.",
  );
}

function encodeHeader(tensors: [string, Tensor][], metadata: Record<string, string> | undefined): Buffer {
  // Checked first as well, because a string has a length limit of its own.
  checkHeaderSize(Object.values(metadata ?? {}).reduce((sum, text) => sum + text.length, 0));
  let end = 0;
  const entries = tensors.map(([name, { layout }]) => {
    const offsets = [end, (end += layout.bytes)];
    return [
      name,
      { dtype: layout.dtype.safetensorsName, shape: layout.shape, data_offsets: offsets },
    ] as const;
  });
  const json = JSON.stringify({ [METADATA]: metadata, ...Object.fromEntries(entries) });
  const length = Math.ceil(Buffer.byteLength(json) / 8) * 8;
  checkHeaderSize(length);
  const header = Buffer.alloc(8 + length, " ");
  header.writeBigUInt64LE(BigInt(length));
  header.write(json, 8);
  return header;
}

/** Small tensors share a write, and large ones take several. Each snapshot is released once it has been read. */
async function writeTensors(file: FileHandle, snapshots: Snapshot[]): Promise<void> {
  const chunk = new Uint8Array(CHUNK_BYTES);
  let filled = 0;
  for (const snapshot of snapshots) {
    for (let start = 0; start < snapshot.bytes;) {
      const part = chunk.subarray(filled, filled + snapshot.bytes - start);
      await snapshot.readBytes(start, part);
      start += part.length;
      filled = (filled + part.length) % chunk.length;
      if (filled === 0) await file.writeFile(chunk);
    }
    snapshot.dispose();
  }
  await file.writeFile(chunk.subarray(0, filled));
}

/** Windows' own lookup fails on some drives, and under wine on long paths. There, Node follows the links itself. */
const realFolder: (path: string) => Promise<string> = isWindows ? promisify(realpathInNode) : realpath;

/** The file that a path leads to, which need not exist yet. Its folder must. */
async function followLinks(path: string): Promise<string> {
  const folder = await realFolder(dirname(path));
  const own = join(folder, basename(path));
  const target = await readlink(own).catch(() => undefined);
  return target === undefined ? own : followLinks(isAbsolute(target) ? target : `${folder}/${target}`);
}

/** Replaces a file atomically, keeping its mode, its owner where that is allowed, and symbolic links to it. */
async function overwrite(path: string, write: (file: FileHandle) => Promise<void>): Promise<void> {
  // This also refuses a loop of links.
  const old = await stat(path).catch((error: NodeJS.ErrnoException) =>
    error.code === "ENOENT" ? undefined : Promise.reject(error),
  );
  if (old && !old.isFile()) throw new Error("it is not a regular file");
  await replaceFile(await followLinks(path), async (temporary) => {
    const file = await open(temporary, "wx", old && 0o600);
    try {
      if (old) {
        // Only root may give a file away, but any member of its group may keep the group.
        await file
          .chown(old.uid, old.gid)
          .catch(() => file.chown(-1, old.gid))
          .catch(() => undefined);
        await file.chmod(old.mode & 0o777);
      }
      await write(file);
    } finally {
      await file.close();
    }
  });
}

/**
 * Saves the values that the tensors have now. They may be changed or disposed of as soon as this returns its promise.
 * A file at `path` is replaced only on success.
 */
export async function saveSafetensors(
  path: string,
  tensors: Record<string, Tensor>,
  options: { metadata?: Record<string, string> } = {},
): Promise<void> {
  checkOptions("saveSafetensors", options, ["metadata"]);
  const { metadata } = options;
  if (typeof path !== "string") throw invalidArgument("path", "a string", path);
  if (
    !isPlainObject(tensors) ||
    METADATA in tensors ||
    !Object.values(tensors).every((value) => value instanceof Tensor)
  ) {
    throw invalidArgument("tensors", `an object of tensors, none of them named ${METADATA}`, tensors);
  }
  if (
    metadata !== undefined &&
    !(isPlainObject(metadata) && Object.values(metadata).every((value) => typeof value === "string"))
  ) {
    throw invalidArgument("metadata", "an object of strings", metadata);
  }
  if (native().isCapturing())
    throw new KernelError("CAPTURE_FAILED", "saveSafetensors cannot be captured in a graph.");
  // Widest first, which keeps every tensor aligned in the file.
  const entries = Object.entries(tensors).sort(([, a], [, b]) => b.layout.dtype.bytes - a.layout.dtype.bytes);
  const header = encodeHeader(entries, metadata);
  const snapshots: Snapshot[] = [];
  try {
    for (const [, tensor] of entries) snapshots.push(new Snapshot(tensor));
    await overwrite(path, async (file) => {
      await file.writeFile(header);
      await writeTensors(file, snapshots);
    });
  } catch (error) {
    throw asIoError(error, `write ${path}`);
  } finally {
    for (const snapshot of snapshots) snapshot.dispose();
  }
}
