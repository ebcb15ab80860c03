import { isAnyArrayBuffer } from "node:util/types";
import { invalidArgument } from "../../base/arguments.js";
import { readU64 } from "../elf/elf-file.js";
import { KernelError } from "../../base/errors.js";

const ELF_MAGIC = 0x464c457f;
const FATBIN_MAGIC = 0xba55ed50;
const EM_CUDA = 190;
const SHT_NOBITS = 8;
/** NVIDIA's own section types, some of which, like SHT_NOBITS, have a size but no bytes in the file. */
const SHT_LOPROC = 0x70000000;

export const bytesOf = (view: ArrayBufferView): Buffer =>
  Buffer.from(view.buffer, view.byteOffset, view.byteLength);

function requireLength(image: Buffer, kind: string, length: number): void {
  if (length <= image.length) return;
  throw new KernelError(
    "INVALID_FILE",
    `This ${kind} is truncated: it has ${image.length} bytes and needs at least ${length}. Compile or copy it again.`,
  );
}

function checkCubin(image: Buffer): void {
  requireLength(image, "cubin", 64);
  if (image.readUInt16LE(18) !== EM_CUDA) {
    throw new KernelError(
      "INVALID_FILE",
      "This is a binary for the CPU, not a cubin. Compile with `nvcc --cubin`.",
    );
  }
  const sections = readU64(image, 40);
  const end = sections + image.readUInt16LE(60) * 64;
  requireLength(image, "cubin", Math.max(end, readU64(image, 32) + image.readUInt16LE(56) * 56));
  for (let at = sections; at < end; at += 64) {
    const type = image.readUInt32LE(at + 4);
    if (type === SHT_NOBITS || type >= SHT_LOPROC) continue;
    requireLength(image, "cubin", readU64(image, at + 24) + readU64(image, at + 32));
  }
}

function ptxOf(image: Buffer): Buffer {
  const text = new TextDecoder().decode(image).replaceAll("\r\n", "\n").replace(/\0+$/, "");
  if (/^[ \t]*\.version\s/m.test(text) && !text.includes("\0")) return Buffer.from(`${text}\0`);
  throw new KernelError(
    "INVALID_FILE",
    `loadModule needs a cubin, a fatbin or PTX in UTF-8, but got ${JSON.stringify(text.slice(0, 40))}. ` +
      "Pass a file's contents, not its path; for CUDA C++, use compile.",
  );
}

/** A copy of a module that is safe to give to the driver, which is told no length and trusts the headers. */
export function checkImage(source: unknown): Buffer {
  if (typeof source === "string") return ptxOf(Buffer.from(source));
  const view = isAnyArrayBuffer(source) ? new Uint8Array(source) : source;
  if (!ArrayBuffer.isView(view)) throw invalidArgument("The module", "a string or bytes", source);
  const image = Buffer.from(bytesOf(view));
  const magic = image.length >= 4 && image.readUInt32LE(0);
  if (magic === ELF_MAGIC) checkCubin(image);
  else if (magic !== FATBIN_MAGIC) return ptxOf(image);
  else {
    requireLength(image, "fatbin", 16);
    requireLength(image, "fatbin", image.readUInt16LE(6) + readU64(image, 8));
  }
  return image;
}
