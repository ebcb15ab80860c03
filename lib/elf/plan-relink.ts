import { countSymbols, DT, Dynamic, DYNAMIC_ENTRY_SIZE, SHN_ABS, SHN_UNDEF, SYMBOL_SIZE } from "./dynamic.js";
import { ElfFile, type Extent } from "./elf-file.js";

/** `st_info` of a function with local binding. */
const LOCAL_FUNCTION = 2;

export interface RelinkOptions {
  /** The address in this process to bind an import to, or nothing to leave the import to the loader. */
  readonly bind: (symbol: string) => bigint | undefined;
  /** Whether the loader is to ignore a needed library. */
  readonly drop: (library: string) => boolean;
}

export interface Patch {
  readonly offset: number;
  readonly bytes: Buffer;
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

function dropEntries(dynamic: Dynamic, drop: RelinkOptions["drop"]): Patch {
  const { offset, size } = dynamic.file.dynamicSegment();
  const original = dynamic.file.read(offset, size);
  const kept = dynamic.entries.flatMap(([tag, value], index) => {
    const dropped = tag === DT.NEEDED ? drop(dynamic.string(value)) : tag === DT.INIT_ARRAY;
    return dropped ? [] : [original.subarray(index * DYNAMIC_ENTRY_SIZE, (index + 1) * DYNAMIC_ENTRY_SIZE)];
  });
  // The zeros that pad it to its old size end the section.
  return { offset, bytes: Buffer.concat(kept, size) };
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
      patches: [bindImports(dynamic, bind), dropEntries(dynamic, drop)],
      constructors,
      deviceCode: file.readOnlySection(".nv_fatbin"),
    };
  });
}
