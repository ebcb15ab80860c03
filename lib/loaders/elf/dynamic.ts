import { type ElfFile, readU64 } from "./elf-file.js";

export const DT = {
  NULL: 0,
  NEEDED: 1,
  HASH: 4,
  STRTAB: 5,
  SYMTAB: 6,
  STRSZ: 10,
  SONAME: 14,
  RPATH: 15,
  INIT_ARRAY: 25,
  INIT_ARRAYSZ: 27,
  RUNPATH: 29,
  GNU_HASH: 0x6ffffef5,
  VERSYM: 0x6ffffff0,
  VERDEF: 0x6ffffffc,
  VERNEED: 0x6ffffffe,
} as const;
/** The address and size tags of each table of relocations. */
const RELOCATION_TABLES = [
  [7, 8],
  [23, 2],
] as const;
const RELOCATION_SIZE = 24;
export const SYMBOL_SIZE = 24;
export const SHN_UNDEF = 0;
export const SHN_ABS = 0xfff1;
export const DYNAMIC_ENTRY_SIZE = 16;

/** A record of a table, and the address at which it is loaded. */
interface Located {
  readonly address: number;
  readonly record: Buffer;
}

/** The dynamic section, and the strings that its entries point to. */
export class Dynamic {
  readonly entries: (readonly [tag: number, value: number])[] = [];
  private readonly strings: Buffer;

  constructor(readonly file: ElfFile) {
    const { offset, size } = file.dynamicSegment();
    const bytes = file.read(offset, size);
    for (
      let at = 0;
      at + DYNAMIC_ENTRY_SIZE <= size && readU64(bytes, at) !== DT.NULL;
      at += DYNAMIC_ENTRY_SIZE
    ) {
      this.entries.push([readU64(bytes, at), readU64(bytes, at + 8)]);
    }
    this.strings = file.at(this.required(DT.STRTAB), this.required(DT.STRSZ));
  }

  all(tag: number): number[] {
    return this.entries.filter((entry) => entry[0] === tag).map((entry) => entry[1]);
  }

  optional(tag: number): number | undefined {
    return this.all(tag)[0];
  }

  required(tag: number): number {
    const value = this.optional(tag);
    if (value === undefined) throw this.file.damaged("its dynamic section lacks a table");
    return value;
  }

  string(offset: number): string {
    const end = this.strings.indexOf(0, offset);
    if (end < 0) throw this.file.damaged("a name lies outside its string table");
    return this.strings.toString("utf8", offset, end);
  }

  /** The libraries that symbol versions are asked of (`Elf64_Verneed`), and those versions (`Elf64_Vernaux`). */
  versionNeeds(): (Located & { name: string; versions: Located[] })[] {
    return [...this.chain(this.optional(DT.VERNEED), 16)].map(({ address, record }) => ({
      address,
      record,
      name: this.string(record.readUInt32LE(4)),
      versions: [...this.chain(address + record.readUInt32LE(8), 16)],
    }));
  }

  /** Walks records that each end with the distance to the next, or with zero. */
  *chain(start: number | undefined, size: number): Generator<Located> {
    for (let address = start; address !== undefined;) {
      const record = this.file.at(address, size);
      yield { address, record };
      const next = record.readUInt32LE(size - 4);
      address = next === 0 ? undefined : address + next;
    }
  }
}

/** The symbol table does not state its length: it ends with the last symbol that anything refers to. */
export function countSymbols(dynamic: Dynamic): number {
  const { file } = dynamic;
  const word = (address: number) => file.at(address, 4).readUInt32LE(0);
  const hash = dynamic.optional(DT.HASH);
  if (hash !== undefined) return word(hash + 4);

  const table = dynamic.required(DT.GNU_HASH);
  const bucketsAt = table + 16 + 8 * word(table + 8);
  const buckets = file.at(bucketsAt, 4 * word(table));
  let last = 0;
  for (let at = 0; at < buckets.length; at += 4) last = Math.max(last, buckets.readUInt32LE(at));
  if (last === 0) return countRelocatedSymbols(dynamic);
  const chainsAt = bucketsAt + buckets.length - 4 * word(table + 4);
  while ((word(chainsAt + 4 * last) & 1) === 0) last++;
  return last + 1;
}

/** A library that exports nothing has an empty hash table, so only relocations name its symbols. */
function countRelocatedSymbols(dynamic: Dynamic): number {
  let last = 0;
  for (const [addressTag, sizeTag] of RELOCATION_TABLES) {
    const size = dynamic.optional(sizeTag);
    if (!size) continue;
    const table = dynamic.file.at(dynamic.required(addressTag), size);
    for (let at = 0; at + RELOCATION_SIZE <= size; at += RELOCATION_SIZE) {
      last = Math.max(last, table.readUInt32LE(at + 12));
    }
  }
  return last + 1;
}
