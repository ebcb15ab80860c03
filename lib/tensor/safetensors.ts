/** The safetensors format: a 64-bit header length, a JSON header, then each tensor's bytes. */
import { open, rename, rm, type FileHandle } from "node:fs/promises";
import { checkOptions, invalidArgument, isPlainObject } from "../arguments.js";
import { resolveDevice, type DeviceName } from "../cuda/device.js";
import { KernelError, messageOf } from "../errors.js";
import { DTYPES, type DTypeInfo } from "./dtype.js";
import { countElements, formatShape, Layout, MAX_DIMENSIONS, type Shape } from "./layout.js";
import { allocate, view } from "./internals.js";
import { keep } from "./scope.js";
import { Tensor } from "./tensor.js";
import { loadFromFile } from "./transfer.js";

/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;
const METADATA = "__metadata__";
const CONCURRENT_LOADS = 3;
const SAVE_CHUNK_BYTES = 32 * 1024 * 1024;

export interface SafetensorsEntry {
  readonly dtype: DTypeInfo;
  readonly shape: Shape;
  /** In the file. */
  readonly position: number;
  readonly bytes: number;
}

export interface SafetensorsHeader {
  readonly entries: ReadonlyMap<string, SafetensorsEntry>;
  readonly metadata: Record<string, string>;
}

function asIoError(error: unknown, doing: string): KernelError {
  if (error instanceof KernelError) return error;
  return new KernelError("IO_ERROR", `Cannot ${doing}: ${messageOf(error)}`, { cause: error });
}

/** Reads and checks the header, against the file's size too. `path` names the file in errors. */
export async function readSafetensorsHeader(file: FileHandle, path: string): Promise<SafetensorsHeader> {
  const invalid = (problem: string) =>
    new KernelError("INVALID_FILE", `${path} is not a valid safetensors file: ${problem}.`);
  const read = async (position: number, length: number) =>
    (await file.read(Buffer.alloc(length), 0, length, position)).buffer;
  const { size } = await file.stat();
  const prefix = await read(0, 8);
  if (prefix.toString() === "version ")
    throw invalid("it is a Git LFS pointer; fetch its content with `git lfs pull`");
  const headerBytes = Number(prefix.readBigUInt64LE());
  if (headerBytes > MAX_HEADER_BYTES)
    throw invalid(`it claims a header of ${headerBytes} bytes, and the limit is ${MAX_HEADER_BYTES}`);
  const dataStart = 8 + headerBytes;
  if (dataStart > size) throw invalid(`it is cut off within its header, at ${size} bytes`);

  // Loaded here to keep them out of the package's start-up.
  const [v, { checkShape, parseDocument }] = await Promise.all([import("valibot"), import("../document.js")]);
  const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
  const byName = new Map([...DTYPES.values()].map((info) => [info.safetensorsName, info]));
  const entrySchema = v.object({
    dtype: v.picklist([...byName.keys()]),
    shape: v.pipe(v.array(count), v.maxLength(MAX_DIMENSIONS)),
    data_offsets: v.strictTuple([count, count]),
  });
  const object = v.custom<Record<string, unknown>>(isPlainObject, "Expected a JSON object");
  const { [METADATA]: metadata, ...described } = parseDocument(
    await read(8, headerBytes),
    JSON.parse,
    object,
    `The header of ${path}`,
  );

  const entries = Object.entries(described).map(([name, value]) => {
    const entry = checkShape(value, entrySchema, `Tensor "${name}" of ${path}`, "INVALID_FILE");
    const dtype = byName.get(entry.dtype)!;
    const [start, end] = entry.data_offsets;
    const bytes = countElements(entry.shape) * dtype.bytes;
    if (end - start !== bytes) {
      throw invalid(
        `tensor "${name}" has ${end - start} bytes, but ${dtype.name} ${formatShape(entry.shape)} takes ${bytes}`,
      );
    }
    return [name, { dtype, shape: entry.shape, position: dataStart + start, bytes }] as const;
  });
  entries.sort(([, a], [, b]) => a.position - b.position || a.bytes - b.bytes);
  let end = dataStart;
  for (const [name, { position, bytes }] of entries) {
    if (position !== end)
      throw invalid(`tensor "${name}" ${position < end ? "overlaps the one before it" : "follows a gap"}`);
    end += bytes;
  }
  if (end !== size)
    throw invalid(
      `its tensors end at byte ${end}, but it has ${size}${end > size ? ", so it is cut off" : ""}`,
    );
  const texts = v.nullish(v.record(v.string(), v.string()), {});
  return {
    entries: new Map(entries),
    metadata: checkShape(metadata, texts, `The metadata of ${path}`, "INVALID_FILE"),
  };
}

/** Loads a file's tensors by name, straight to the device. `filter` picks which. */
export async function loadSafetensors(
  path: string,
  options: { device?: DeviceName; filter?: (name: string) => boolean } = {},
): Promise<Record<string, Tensor>> {
  checkOptions("loadSafetensors", options, ["device", "filter"]);
  const { filter = () => true } = options;
  if (typeof filter !== "function") throw invalidArgument("filter", "a function", filter);
  const device = resolveDevice(options.device);
  const tensors: [string, Tensor][] = [];
  let file: FileHandle | undefined;
  try {
    const { fd } = (file = await open(path));
    const { entries } = await readSafetensorsHeader(file, path);
    const queue = [...entries].filter(([name]) => filter(name)).reverse();
    const work = async () => {
      for (let next; (next = queue.pop());) {
        const [name, { dtype, shape, position }] = next;
        const tensor = allocate(Layout.of(device, dtype, shape));
        tensors.push([name, tensor]);
        await loadFromFile(tensor, fd, position);
      }
    };
    // All must have stopped before the file is closed.
    const stop = (error: unknown) => {
      queue.length = 0;
      throw error;
    };
    for (const outcome of await Promise.allSettled(
      Array.from({ length: CONCURRENT_LOADS }, () => work().catch(stop)),
    )) {
      if (outcome.status === "rejected") throw outcome.reason;
    }
    return Object.fromEntries(tensors);
  } catch (error) {
    for (const [, tensor] of tensors) tensor.dispose();
    throw asIoError(error, `read ${path}`);
  } finally {
    await file?.close();
  }
}

function encodeHeader(tensors: [string, Tensor][], metadata: Record<string, string> | undefined): Buffer {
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
  const header = Buffer.alloc(8 + length, " ");
  header.writeBigUInt64LE(BigInt(length));
  header.write(json, 8);
  return header;
}

/** Small tensors share a write, and large ones take several. */
async function writeTensors(file: FileHandle, tensors: Tensor[]): Promise<void> {
  const chunk = new Uint8Array(SAVE_CHUNK_BYTES);
  let filled = 0;
  for (const tensor of tensors) {
    using packed = tensor.contiguous();
    using flat = packed.reshape([tensor.numel]);
    using bytes = flat.bitcast("uint8");
    for (let start = 0; start < bytes.numel;) {
      using part = bytes.slice(0, start, start + chunk.length - filled);
      await part.readInto(chunk.subarray(filled, filled + part.numel));
      start += part.numel;
      filled = (filled + part.numel) % chunk.length;
      if (filled === 0) await file.writeFile(chunk);
    }
  }
  await file.writeFile(chunk.subarray(0, filled));
}

/** Writes tensors, which must not change until this resolves. A file at `path` is replaced only on success. */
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
  const temporary = `${path}.${crypto.randomUUID()}.incomplete`;
  const views: [string, Tensor][] = [];
  try {
    // Views of our own, so that the caller may dispose of the tensors at once.
    for (const [name, tensor] of Object.entries(tensors)) views.push([name, keep(view(tensor))]);
    // Widest first, which keeps every tensor aligned in the file.
    views.sort(([, a], [, b]) => b.layout.dtype.bytes - a.layout.dtype.bytes);
    const file = await open(temporary, "wx");
    try {
      await file.writeFile(encodeHeader(views, metadata));
      await writeTensors(
        file,
        views.map(([, view]) => view),
      );
    } finally {
      await file.close();
    }
    await rename(temporary, path);
  } catch (error) {
    await rm(temporary, { force: true }).catch(() => undefined);
    throw asIoError(error, `write ${path}`);
  } finally {
    for (const [, view] of views) view.dispose();
  }
}
