import { countSymbols, DT, Dynamic, SHN_ABS, SHN_UNDEF, SYMBOL_SIZE } from "./dynamic.js";
import { ElfFile } from "./elf-file.js";

/** A symbol that a library takes from elsewhere. */
export interface ElfImport {
  readonly name: string;
  /** A weak import may stay unresolved. */
  readonly weak: boolean;
  /** Set for a variable, a virtual table or type information, where the binary tells that from a function. */
  readonly isData?: true;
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

const STB_LOCAL = 0;
const STB_WEAK = 2;
const STT_OBJECT = 1;
const STT_TLS = 6;
const CXX_TYPE_DATA = /^_ZT[VTIS]/;
const VER_FLG_BASE = 1;

/** The versions asked of other libraries, by the index that symbols use for them. */
function readVersionNeeds(dynamic: Dynamic): Map<number, { library: string; version: string }> {
  const needs = new Map<number, { library: string; version: string }>();
  for (const { name: library, versions } of dynamic.versionNeeds()) {
    for (const { record } of versions) {
      needs.set(record.readUInt16LE(6), { library, version: dynamic.string(record.readUInt32LE(8)) });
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

/** Calls `visit` for each global symbol that the library defines, or for each that it does not. */
function forEachSymbol(
  dynamic: Dynamic,
  defined: boolean,
  visit: (name: string, weak: boolean, index: number, type: number) => void,
): void {
  const count = countSymbols(dynamic);
  const symbols = dynamic.file.at(dynamic.required(DT.SYMTAB), count * SYMBOL_SIZE);
  for (let index = 1; index < count; index++) {
    const at = index * SYMBOL_SIZE;
    const binding = symbols[at + 4]! >> 4;
    const section = symbols[at + 6]! | (symbols[at + 7]! << 8);
    // Absolute symbols are the names of versions, not code or data.
    if (binding === STB_LOCAL || section === SHN_ABS || (section !== SHN_UNDEF) !== defined) continue;
    visit(dynamic.string(symbols.readUInt32LE(at)), binding === STB_WEAK, index, symbols[at + 4]! & 15);
  }
}

function exportsOf(dynamic: Dynamic): string[] {
  const exports: string[] = [];
  forEachSymbol(dynamic, true, (name) => exports.push(name));
  return exports;
}

function importsOf(dynamic: Dynamic): Pick<Elf, "imports" | "neededVersions"> {
  const versionsAt = dynamic.optional(DT.VERSYM);
  const versions =
    versionsAt === undefined ? undefined : dynamic.file.at(versionsAt, countSymbols(dynamic) * 2);
  const needs = readVersionNeeds(dynamic);
  const imports: ElfImport[] = [];
  forEachSymbol(dynamic, false, (name, weak, index, type) => {
    const isData = type === STT_OBJECT || type === STT_TLS || CXX_TYPE_DATA.test(name);
    imports.push({
      name,
      weak,
      ...(isData && { isData }),
      ...(versions && needs.get(versions.readUInt16LE(index * 2) & 0x7fff)),
    });
  });

  const neededVersions = new Map<string, string[]>();
  for (const { library, version } of needs.values()) {
    neededVersions.set(library, [...(neededVersions.get(library) ?? []), version]);
  }
  return { imports, neededVersions };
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
      exports: exportsOf(dynamic),
      ...importsOf(dynamic),
      definedVersions: readVersionDefinitions(dynamic),
    };
  });
}

/** As `readElf`, for the exports alone, which is quicker. */
export function readExports(path: string): string[] {
  return ElfFile.with(path, (file) => exportsOf(new Dynamic(file)));
}

/** The `.rodata` section, which holds a library's string literals. */
export function readConstants(path: string): Buffer {
  return ElfFile.with(path, (file) => {
    const section = file.readOnlySection(".rodata");
    return section ? file.read(section.offset, section.size) : Buffer.alloc(0);
  });
}
