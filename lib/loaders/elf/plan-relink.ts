import { dirname, resolve } from "node:path";
import { KernelError } from "../../base/errors.js";
import { appendSegment, type Patch } from "./append-segment.js";
import { countSymbols, DT, Dynamic, DYNAMIC_ENTRY_SIZE, SHN_ABS, SHN_UNDEF, SYMBOL_SIZE } from "./dynamic.js";
import { ElfFile, type Extent } from "./elf-file.js";

/** `st_info` of a function with local binding. */
const LOCAL_FUNCTION = 2;
const VER_FLG_WEAK = 2;
const ORIGIN = /\$ORIGIN\b|\$\{ORIGIN\}/g;

export interface RelinkOptions {
  /** The address in this process to bind an import to, or nothing to leave the import to the loader. */
  readonly bind: (symbol: string) => bigint | undefined;
  /** Whether the loader is to ignore a needed library. */
  readonly drop: (library: string) => boolean;
}

/** How to load a private copy of a library. The file itself is never changed. */
export interface RelinkPlan {
  readonly patches: readonly Patch[];
  /** The table of constructors, which the patched copy no longer runs by itself. */
  readonly constructors: Omit<Extent, "offset">;
  /** The device code: nearly all of a large kernel. It can be mapped from the file instead of copied. */
  readonly deviceCode?: Extent;
}

/** The loader takes a local, absolute symbol's value as it stands, whatever else the process has loaded. */
function bindImports(dynamic: Dynamic, bind: RelinkOptions["bind"]): Patch {
  const size = countSymbols(dynamic) * SYMBOL_SIZE;
  const offset = dynamic.file.offsetOf(dynamic.required(DT.SYMTAB), size);
  const bytes = dynamic.file.read(offset, size);
  for (let at = SYMBOL_SIZE; at < size; at += SYMBOL_SIZE) {
    if (bytes.readUInt16LE(at + 6) !== SHN_UNDEF) continue;
    const address = bind(dynamic.string(bytes.readUInt32LE(at)));
    if (address === undefined) continue;
    bytes.writeUInt8(LOCAL_FUNCTION, at + 4);
    bytes.writeUInt16LE(SHN_ABS, at + 6);
    bytes.writeBigUInt64LE(address, at + 8);
  }
  return { offset, bytes };
}

/**
 * The loader aborts if symbol versions are asked of a library that is not loaded. So the versions that were
 * asked of a dropped library become optional, and are asked of the main program, whose name is empty.
 */
function dropVersionNeeds(dynamic: Dynamic, drop: RelinkOptions["drop"]): Patch[] {
  const patches: Patch[] = [];
  for (const library of dynamic.versionNeeds()) {
    if (!drop(library.name)) continue;
    library.record.writeUInt32LE(0, 4);
    for (const { record } of library.versions) record.writeUInt16LE(VER_FLG_WEAK, 4);
    for (const { address, record } of [library, ...library.versions]) {
      patches.push({ offset: dynamic.file.offsetOf(address, record.length), bytes: record });
    }
  }
  return patches;
}

/** The library's search path with `$ORIGIN` spelled out, if it has one: the copy is in no folder. */
function expandSearchPath(dynamic: Dynamic, folder: string): string | undefined {
  // The loader ignores RPATH where there is a RUNPATH.
  const offset = dynamic.optional(DT.RUNPATH) ?? dynamic.optional(DT.RPATH);
  const searchPath = offset === undefined ? "" : dynamic.string(offset);
  if (!searchPath.match(ORIGIN)) return undefined;
  if (folder.includes(":")) {
    throw new KernelError(
      "LOAD_FAILED",
      `A library in ${folder} looks for others beside itself, and the loader cannot search a path that has a ` +
        "colon in it. Use a folder with another name.",
    );
  }
  return searchPath.replaceAll(ORIGIN, () => folder);
}

/** Rewrites the dynamic section without the dropped libraries and the constructors, and with the search path. */
function editEntries(dynamic: Dynamic, drop: RelinkOptions["drop"], searchPath?: string): Patch[] {
  const { file } = dynamic;
  const { offset, size } = file.dynamicSegment();
  const original = file.read(offset, size);
  const added = searchPath === undefined ? undefined : appendSegment(file, Buffer.from(`${searchPath}\0`));
  const kept = dynamic.entries.flatMap(([tag, value], index) => {
    if (tag === DT.NEEDED ? drop(dynamic.string(value)) : tag === DT.INIT_ARRAY) return [];
    const entry = original.subarray(index * DYNAMIC_ENTRY_SIZE, (index + 1) * DYNAMIC_ENTRY_SIZE);
    if (added && (tag === DT.RUNPATH || tag === DT.RPATH)) {
      // A string is named by its distance from the string table, which may reach past the table's end.
      entry.writeBigUInt64LE(BigInt(added.address - dynamic.required(DT.STRTAB)), 8);
    }
    return [entry];
  });
  // The zeros that pad it to its old size end the section.
  return [{ offset, bytes: Buffer.concat(kept, size) }, ...(added?.patches ?? [])];
}

/** Plans the edits that bind chosen imports of a library to this process and drop chosen dependencies. */
export function planRelink(path: string, { bind, drop }: RelinkOptions): RelinkPlan {
  return ElfFile.with(path, (file) => {
    const dynamic = new Dynamic(file);
    const constructors = {
      address: dynamic.optional(DT.INIT_ARRAY) ?? 0,
      size: dynamic.optional(DT.INIT_ARRAYSZ) ?? 0,
    };
    return {
      patches: [
        bindImports(dynamic, bind),
        ...dropVersionNeeds(dynamic, drop),
        ...editEntries(dynamic, drop, expandSearchPath(dynamic, dirname(resolve(path)))),
      ],
      constructors,
      deviceCode: file.readOnlySection(".nv_fatbin"),
    };
  });
}
