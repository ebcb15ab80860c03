import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { KernelError, messageOf } from "../errors.js";

const MAGIC = 0x7f454c46;
const HEADER_SIZE = 64;
const PROGRAM_HEADER_SIZE = 56;
const CLASS_64 = 2;
const LITTLE_ENDIAN = 1;
const ET_DYN = 3;
const PT_LOAD = 1;
const PT_DYNAMIC = 2;

/** `e_machine` values, under the names that `process.arch` uses. */
const MACHINES: Readonly<Record<number, string>> = { 21: "ppc64", 62: "x64", 183: "arm64", 243: "riscv64" };

/** First four bytes of the files most often found where a library was expected. */
const OTHER_FORMATS: readonly (readonly [RegExp, string])[] = [
  [/^(cffaedfe|cafebabe)/, "a macOS library"],
  [/^4d5a/, "a Windows library"],
  [/^76657273/, "a Git LFS pointer (run `git lfs pull`)"],
  [/^3c/, "an HTML or XML page"],
];

interface Segment {
  readonly type: number;
  readonly offset: number;
  readonly address: number;
  readonly size: number;
}

/** Reads a 64-bit field. Values past 2^53 lose precision, but stay too large to pass a bounds check. */
export function readU64(bytes: Buffer, offset: number): number {
  return bytes.readUInt32LE(offset) + bytes.readUInt32LE(offset + 4) * 2 ** 32;
}

/**
 * Bounds-checked access to a 64-bit little-endian shared library. It goes by the program headers, as the
 * loader does, so stripped and patched files read the way they load.
 */
export class ElfFile {
  readonly machine: string;
  private readonly size: number;
  private readonly segments: Segment[] = [];

  /** Opens `path` for the duration of `use`. */
  static with<T>(path: string, use: (file: ElfFile) => T): T {
    let descriptor: number | undefined;
    try {
      descriptor = openSync(path, "r");
      return use(new ElfFile(path, descriptor));
    } catch (error) {
      if (error instanceof KernelError) throw error;
      throw new KernelError("IO_ERROR", `Cannot read ${path}: ${messageOf(error)}`, { cause: error });
    } finally {
      if (descriptor !== undefined) closeSync(descriptor);
    }
  }

  private constructor(
    private readonly path: string,
    private readonly descriptor: number,
  ) {
    this.size = fstatSync(descriptor).size;
    const header = this.readHeader();
    const machine = header.readUInt16LE(18);
    this.machine = MACHINES[machine] ?? `ELF machine ${machine}`;

    const table = this.read(readU64(header, 32), header.readUInt16LE(56) * PROGRAM_HEADER_SIZE);
    for (let at = 0; at < table.length; at += PROGRAM_HEADER_SIZE) {
      const segment = {
        type: table.readUInt32LE(at),
        offset: readU64(table, at + 8),
        address: readU64(table, at + 16),
        size: readU64(table, at + 32),
      };
      // The loader maps segments without looking at the file's length, and dies of SIGBUS past its end.
      if (segment.type === PT_LOAD && segment.size > 0) this.require(segment.offset + segment.size);
      this.segments.push(segment);
    }
  }

  /** The entries that tell the loader where everything else is. */
  dynamicSegment(): Buffer {
    const segment = this.segments.find(({ type }) => type === PT_DYNAMIC);
    if (!segment) throw this.damaged("it has no dynamic section");
    return this.read(segment.offset, segment.size);
  }

  /** The bytes that would be loaded at `address`. */
  at(address: number, length: number): Buffer {
    return this.read(this.offsetOf(address, length), length);
  }

  /** Where in the file the bytes loaded at `address` lie. */
  offsetOf(address: number, length: number): number {
    const segment = this.segments.find(
      (each) =>
        each.type === PT_LOAD && address >= each.address && address + length <= each.address + each.size,
    );
    if (!segment) throw this.damaged("a table lies outside its segments");
    return segment.offset + address - segment.address;
  }

  damaged(reason: string): KernelError {
    return this.invalid(`is damaged: ${reason}. Download or build it again.`);
  }

  private readHeader(): Buffer {
    const start = this.read(0, Math.min(4, this.size));
    if (start.length === 4 && start.readUInt32BE(0) !== MAGIC) {
      const format = OTHER_FORMATS.find(([magic]) => magic.test(start.toString("hex")))?.[1];
      throw this.invalid(`is not a Linux (ELF) shared library${format ? `: it looks like ${format}` : ""}.`);
    }
    const header = this.read(0, HEADER_SIZE);
    if (header[4] !== CLASS_64 || header[5] !== LITTLE_ENDIAN) {
      throw this.invalid("is a 32-bit or big-endian binary; a 64-bit little-endian one is needed.");
    }
    if (header.readUInt16LE(16) !== ET_DYN) {
      throw this.invalid("is an object file or a program, not a shared library. Link it with -shared.");
    }
    return header;
  }

  private read(offset: number, length: number): Buffer {
    this.require(offset + length);
    const bytes = Buffer.alloc(length);
    readSync(this.descriptor, bytes, 0, length, offset);
    return bytes;
  }

  private require(size: number): void {
    if (size <= this.size) return;
    throw this.invalid(
      `is truncated: it has ${this.size} bytes and needs at least ${size}. Download or build it again.`,
    );
  }

  private invalid(problem: string): KernelError {
    return new KernelError("INVALID_FILE", `${this.path} ${problem}`);
  }
}
