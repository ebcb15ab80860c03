import { type ElfFile, HEADER, PROGRAM_HEADER_SIZE, PT_LOAD, readU64 } from "./elf-file.js";

const PT_PHDR = 6;
const PF_R = 4;
/** The largest page size of any supported system. */
const PAGE_SIZE = 0x10000;

/** Bytes to write into a copy of a file, perhaps past its end. */
export interface Patch {
  readonly offset: number;
  readonly bytes: Buffer;
}

const nextPage = (position: number) => Math.ceil(position / PAGE_SIZE) * PAGE_SIZE;

/**
 * The patches that make the loader map `contents` too, and the address that it gets. The table of program
 * headers has no room for another entry, so a longer one goes into the new segment as well.
 */
export function appendSegment(file: ElfFile, contents: Buffer): { address: number; patches: Patch[] } {
  // PT_PHDR gives the old table's address. The loader does without it.
  const kept = file.programHeaders.filter((entry) => entry.readUInt32LE(0) !== PT_PHDR);
  const address = nextPage(Math.max(...kept.map((entry) => readU64(entry, 16) + readU64(entry, 40))));
  const offset = nextPage(file.size);
  const tableSize = (kept.length + 1) * PROGRAM_HEADER_SIZE;
  const size = tableSize + contents.length;

  const added = Buffer.alloc(PROGRAM_HEADER_SIZE);
  added.writeUInt32LE(PT_LOAD, 0);
  added.writeUInt32LE(PF_R, 4);
  // p_offset, p_vaddr, p_paddr, p_filesz, p_memsz and p_align.
  [offset, address, address, size, size, PAGE_SIZE].forEach((field, index) =>
    added.writeBigUInt64LE(BigInt(field), 8 + 8 * index),
  );

  const header = file.read(0, HEADER.size);
  header.writeBigUInt64LE(BigInt(offset), HEADER.programHeadersAt);
  header.writeUInt16LE(kept.length + 1, HEADER.programHeaderCount);
  return {
    address: address + tableSize,
    patches: [
      { offset: 0, bytes: header },
      { offset, bytes: Buffer.concat([...kept, added, contents]) },
    ],
  };
}
