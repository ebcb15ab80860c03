import { ElfFile, readU64 } from "./elf-file.js";

/** A symbol that a library takes from elsewhere. */
export interface ElfImport {
  readonly name: string;
  /** A weak import may stay unresolved. */
  readonly weak: boolean;
  /** The symbol version asked for, such as `GLIBC_2.34`. */
  readonly version?: string;
  /** The library that `version` is asked of. */
  readonly library?: string;
}

/** What the dynamic loader sees of a shared library. */
export interface Elf {
  /** As in `process.arch`: `x64`, `arm64`. */
  readonly machine: string;
  readonly soname?: string;
  readonly needed: readonly string[];
  readonly exports: readonly string[];
  readonly imports: readonly ElfImport[];
  /** Every symbol version asked of each library, including those that no symbol carries. */
  readonly neededVersions: ReadonlyMap<string, readonly string[]>;
  /** The symbol versions that this library offers. */
  readonly definedVersions: readonly string[];
}

const DT = {
  NULL: 0,
  NEEDED: 1,
  HASH: 4,
  STRTAB: 5,
  SYMTAB: 6,
  STRSZ: 10,
  SONAME: 14,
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
const SYMBOL_SIZE = 24;
const STB_LOCAL = 0;
const STB_WEAK = 2;
const SHN_UNDEF = 0;
const SHN_ABS = 0xfff1;
const VER_FLG_BASE = 1;

/** The dynamic section, and the strings that its entries point to. */
class Dynamic {
  private readonly entries: (readonly [tag: number, value: number])[] = [];
  private readonly strings: Buffer;

  constructor(readonly file: ElfFile) {
    const bytes = file.dynamicSegment();
    for (let at = 0; at + 16 <= bytes.length && readU64(bytes, at) !== DT.NULL; at += 16) {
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

  /** Walks records that each end with the distance to the next, or with zero. */
  *chain(start: number | undefined, size: number): Generator<{ address: number; record: Buffer }> {
    for (let address = start; address !== undefined;) {
      const record = this.file.at(address, size);
      yield { address, record };
      const next = record.readUInt32LE(size - 4);
      address = next === 0 ? undefined : address + next;
    }
  }
}

/** The symbol table does not state its length: it ends with the last symbol that anything refers to. */
function countSymbols(dynamic: Dynamic): number {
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

/** The versions asked of other libraries, by the index that symbols use for them. */
function readVersionNeeds(dynamic: Dynamic): Map<number, { library: string; version: string }> {
  const needs = new Map<number, { library: string; version: string }>();
  for (const { address, record } of dynamic.chain(dynamic.optional(DT.VERNEED), 16)) {
    const library = dynamic.string(record.readUInt32LE(4));
    for (const need of dynamic.chain(address + record.readUInt32LE(8), 16)) {
      needs.set(need.record.readUInt16LE(6), {
        library,
        version: dynamic.string(need.record.readUInt32LE(8)),
      });
    }
  }
  return needs;
}

function readVersionDefinitions(dynamic: Dynamic): string[] {
  return [...dynamic.chain(dynamic.optional(DT.VERDEF), 20)]
    .filter(({ record }) => (record.readUInt16LE(2) & VER_FLG_BASE) === 0)
    .map(({ address, record }) => dynamic.file.at(address + record.readUInt32LE(12), 4))
    .map((name) => dynamic.string(name.readUInt32LE(0)));
}

function readSymbols(dynamic: Dynamic): Pick<Elf, "exports" | "imports" | "neededVersions"> {
  const count = countSymbols(dynamic);
  const symbols = dynamic.file.at(dynamic.required(DT.SYMTAB), count * SYMBOL_SIZE);
  const versionsAt = dynamic.optional(DT.VERSYM);
  const versions = versionsAt === undefined ? undefined : dynamic.file.at(versionsAt, count * 2);
  const needs = readVersionNeeds(dynamic);

  const exports: string[] = [];
  const imports: ElfImport[] = [];
  for (let index = 1; index < count; index++) {
    const at = index * SYMBOL_SIZE;
    const binding = symbols.readUInt8(at + 4) >> 4;
    const section = symbols.readUInt16LE(at + 6);
    // Absolute symbols are the names of versions, not code or data.
    if (binding === STB_LOCAL || section === SHN_ABS) continue;
    const name = dynamic.string(symbols.readUInt32LE(at));
    if (section !== SHN_UNDEF) exports.push(name);
    else {
      const need = versions && needs.get(versions.readUInt16LE(index * 2) & 0x7fff);
      imports.push({ name, weak: binding === STB_WEAK, ...need });
    }
  }

  const neededVersions = new Map<string, string[]>();
  for (const { library, version } of needs.values()) {
    neededVersions.set(library, [...(neededVersions.get(library) ?? []), version]);
  }
  return { exports, imports, neededVersions };
}

/**
 * Reads a shared library's linking tables, and nothing else of it. Call it before `dlopen`: a truncated
 * file is an `INVALID_FILE` error here and a fatal signal there.
 */
export function readElf(path: string): Elf {
  return ElfFile.with(path, (file) => {
    const dynamic = new Dynamic(file);
    const soname = dynamic.optional(DT.SONAME);
    return {
      machine: file.machine,
      ...(soname !== undefined && { soname: dynamic.string(soname) }),
      needed: dynamic.all(DT.NEEDED).map((offset) => dynamic.string(offset)),
      ...readSymbols(dynamic),
      definedVersions: readVersionDefinitions(dynamic),
    };
  });
}
