import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import { KernelError, messageOf } from "../../base/errors.js";

const MAGIC = 0x7f454c46;
/** The size of the file header, and the offsets of `e_phoff` and `e_phnum` in it. */
export const HEADER = { size: 64, programHeadersAt: 32, programHeaderCount: 56 } as const;
export const PROGRAM_HEADER_SIZE = 56;
const SECTION_HEADER_SIZE = 64;
const CLASS_64 = 2;
const LITTLE_ENDIAN = 1;
const ET_DYN = 3;
export const PT_LOAD = 1;
const PT_DYNAMIC = 2;
const PF_W = 2;

/** `e_machine` values, under the names that `process.arch` uses. */
const MACHINES: Readonly<Record<number, string>> = { 21: "ppc64", 62: "x64", 183: "arm64", 243: "riscv64" };

/** First four bytes of the files most often found where a library was expected. */
const OTHER_FORMATS: readonly (readonly [RegExp, string])[] = [
  [/^(cffaedfe|cafebabe)/, "a macOS library"],
  [/^4d5a/, "a Windows library"],
  [/^76657273/, "a Git LFS pointer (run `git lfs pull`)"],
  [/^3c/, "an HTML or XML page"],
];

/** A stretch of the file, and the address at which it is loaded. */
export interface Extent {
  readonly offset: number;
  readonly address: number;
  readonly size: number;
}

interface Segment extends Extent {
  readonly type: number;
  readonly flags: number;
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
  readonly size: number;
  readonly programHeaders: Buffer[] = [];
  private readonly header: Buffer;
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
    const header = (this.header = this.readHeader());
    const machine = header.readUInt16LE(18);
    this.machine = MACHINES[machine] ?? `ELF machine ${machine}`;

    const table = this.read(
      readU64(header, HEADER.programHeadersAt),
      header.readUInt16LE(HEADER.programHeaderCount) * PROGRAM_HEADER_SIZE,
    );
    for (let at = 0; at < table.length; at += PROGRAM_HEADER_SIZE) {
      const segment = {
        type: table.readUInt32LE(at),
        flags: table.readUInt32LE(at + 4),
        offset: readU64(table, at + 8),
        address: readU64(table, at + 16),
        size: readU64(table, at + 32),
      };
      // The loader maps segments without looking at the file's length, and dies of SIGBUS past its end.
      if (segment.type === PT_LOAD && segment.size > 0) this.require(segment.offset + segment.size);
      this.segments.push(segment);
      this.programHeaders.push(table.subarray(at, at + PROGRAM_HEADER_SIZE));
    }
  }

  /** The entries that tell the loader where everything else is. */
  dynamicSegment(): Extent {
    const segment = this.segments.find(({ type }) => type === PT_DYNAMIC);
    if (!segment) throw this.damaged("it has no dynamic section");
    return segment;
  }

  /** The bytes that would be loaded at `address`. */
  at(address: number, length: number): Buffer {
    return this.read(this.offsetOf(address, length), length);
  }

  /** Where in the file the bytes loaded at `address` lie. */
  offsetOf(address: number, length: number): number {
    const segment = this.segmentOf(address, length);
    return segment.offset + address - segment.address;
  }

  /** A loaded section that nothing writes to, if the file kept its section table and has one by that name. */
  readOnlySection(name: string): Extent | undefined {
    const count = this.header.readUInt16LE(60);
    const table = this.read(readU64(this.header, 40), count * SECTION_HEADER_SIZE);
    const sections = Array.from({ length: count }, (_, index) => {
      const entry = table.subarray(index * SECTION_HEADER_SIZE);
      const nameAt = entry.readUInt32LE(0);
      return { nameAt, address: readU64(entry, 16), offset: readU64(entry, 24), size: readU64(entry, 32) };
    });
    const nameTable = sections[this.header.readUInt16LE(62)];
    if (!nameTable) return undefined;
    const names = this.read(nameTable.offset, nameTable.size);
    const section = sections.find(
      ({ nameAt }) => names.toString("latin1", nameAt, nameAt + name.length + 1) === `${name}\0`,
    );
    if (!section || this.segmentOf(section.address, section.size).flags & PF_W) return undefined;
    return {
      offset: this.offsetOf(section.address, section.size),
      address: section.address,
      size: section.size,
    };
  }

  private segmentOf(address: number, length: number): Segment {
    const segment = this.segments.find(
      (each) =>
        each.type === PT_LOAD && address >= each.address && address + length <= each.address + each.size,
    );
    if (!segment) throw this.damaged("a table lies outside its segments");
    return segment;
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
    const header = this.read(0, HEADER.size);
    if (header[4] !== CLASS_64 || header[5] !== LITTLE_ENDIAN) {
      throw this.invalid("is a 32-bit or big-endian binary; a 64-bit little-endian one is needed.");
    }
    if (header.readUInt16LE(16) !== ET_DYN) {
      throw this.invalid("is an object file or a program, not a shared library. Link it with -shared.");
    }
    return header;
  }

  read(offset: number, length: number): Buffer {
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
