/** Reads the safetensors format: a 64-bit header length, a JSON header, then each tensor's bytes. */
import { open, type FileHandle } from "node:fs/promises";
import { checkOptions, invalidArgument, isPlainObject } from "../../base/arguments.js";
import { resolveDevice, type DeviceName } from "../device/device.js";
import { KernelError, LFS_POINTER, messageOf } from "../../base/errors.js";
import { inLanes } from "../../base/lanes.js";
import { DTYPES, type DTypeInfo } from "./dtype.js";
import { countElements, formatShape, Layout, MAX_DIMENSIONS, type Shape } from "./layout.js";
import { allocate } from "./internals.js";
import type { Tensor } from "./tensor.js";
import { loadFromFile } from "./transfer.js";

/** The format's own limit. */
export const MAX_HEADER_BYTES = 100_000_000;
export const METADATA = "__metadata__";
/** The bits per element of the format's dtypes that no `Tensor` can have. */
const OTHER_DTYPES = { F4: 4, F6_E2M3: 6, F6_E3M2: 6, F8_E8M0: 8, F8_E4M3FNUZ: 8, F8_E5M2FNUZ: 8, C64: 64 };

export interface SafetensorsEntry {
  /** Undefined for one that no `Tensor` can have. */
  readonly dtype: DTypeInfo | undefined;
  /** As the file spells it. */
  readonly dtypeName: string;
  readonly shape: Shape;
  /** In the file. */
  readonly position: number;
  readonly bytes: number;
}

export interface SafetensorsHeader {
  readonly entries: ReadonlyMap<string, SafetensorsEntry>;
  readonly metadata: Record<string, string>;
}

export function asIoError(error: unknown, doing: string): KernelError {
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
  if (prefix.toString() === "version ") throw invalid(LFS_POINTER);
  const headerBytes = Number(prefix.readBigUInt64LE());
  if (headerBytes > MAX_HEADER_BYTES)
    throw invalid(`it claims a header of ${headerBytes} bytes, and the limit is ${MAX_HEADER_BYTES}`);
  const dataStart = 8 + headerBytes;
  if (dataStart > size) throw invalid(`it is cut off within its header, at ${size} bytes`);

  // Loaded here to keep them out of the package's start-up.
  const [v, { checkShape, parseDocument }] = await Promise.all([
    import("valibot"),
    import("../../base/document.js"),
  ]);
  const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
  const byName = new Map([...DTYPES.values()].map((info) => [info.safetensorsName, info]));
  const entrySchema = v.object({
    dtype: v.picklist([...byName.keys(), ...Object.keys(OTHER_DTYPES)]),
    shape: v.array(count),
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
    const { dtype: dtypeName, shape } = entry;
    const dtype = byName.get(dtypeName);
    const [start, end] = entry.data_offsets;
    const bytes =
      countElements(shape) * (dtype?.bytes ?? OTHER_DTYPES[dtypeName as keyof typeof OTHER_DTYPES] / 8);
    if (end - start !== bytes) {
      throw invalid(
        `tensor "${name}" has ${end - start} bytes, but ${dtype?.name ?? dtypeName} ${formatShape(shape)} takes ${bytes}`,
      );
    }
    return [name, { dtype, dtypeName, shape, position: dataStart + start, bytes }] as const;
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

/** The layout of a stored tensor, which must be one that a `Tensor` can hold. */
function layoutOf(name: string, { dtype, dtypeName, shape }: SafetensorsEntry, device: number): Layout {
  const remedy = "Leave it out with `filter`.";
  if (!dtype)
    throw new KernelError(
      "DTYPE_MISMATCH",
      `Tensor "${name}" has the dtype ${dtypeName}, which is not supported. ${remedy}`,
    );
  if (shape.length > MAX_DIMENSIONS)
    throw new KernelError(
      "SHAPE_MISMATCH",
      `Tensor "${name}" has ${shape.length} dimensions, and the limit is ${MAX_DIMENSIONS}. ${remedy}`,
    );
  return Layout.of(device, dtype, shape);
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
    const wanted = [...entries]
      .filter(([name]) => filter(name))
      .map(([name, entry]) => ({ name, layout: layoutOf(name, entry, device), position: entry.position }));
    await inLanes(
      wanted.map(({ name, layout, position }) => async () => {
        const tensor = allocate(layout);
        tensors.push([name, tensor]);
        await loadFromFile(tensor, fd, position);
      }),
    );
    return Object.fromEntries(tensors);
  } catch (error) {
    for (const [, tensor] of tensors) tensor.dispose();
    throw asIoError(error, `read ${path}`);
  } finally {
    await file?.close();
  }
}
