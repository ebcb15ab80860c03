import { join } from "node:path";
import { compareSymbolVersions, readElf } from "../loaders/elf/index.js";
import { listFiles } from "../hub/variants/digest.js";
import type { VariantFolder } from "../hub/variants/folder.js";

export const ABI_POLICY = "manylinux_2_28";
export const ABI_ADVICE =
  "Build with the pinned compiler: run `node-kernels build` with micromamba on PATH, without --compiler.";

/** For each system library, the newest symbol version that every manylinux_2_28 system has, on x86-64 and Arm. */
const NEWEST_ALLOWED = [
  "GLIBC_2.28",
  "GLIBCXX_3.4.24",
  "CXXABI_1.3.11",
  "GCC_7.0.0",
  "LIBATOMIC_1.2",
  "ZLIB_1.2.9",
];
const UNNUMBERED_ALLOWED = ["CXXABI_TM_1", "CXXABI_FLOAT128"];

export interface AbiViolation {
  readonly version: string;
  readonly library: string;
  /** The newest version of that family which the policy allows. */
  readonly allowed: string;
  /** May be empty: a linker option can ask for a version that no symbol carries. */
  readonly symbols: readonly string[];
}

const familyOf = (version: string) => version.split("_", 1)[0];

/** The symbol versions that keep a shared library from loading on the oldest manylinux_2_28 systems. */
export function checkAbi(path: string): AbiViolation[] {
  const { neededVersions, imports } = readElf(path);
  return [...neededVersions].flatMap(([library, versions]) =>
    versions.flatMap((version) => {
      const allowed = NEWEST_ALLOWED.find((newest) => familyOf(newest) === familyOf(version));
      if (!allowed || UNNUMBERED_ALLOWED.includes(version)) return [];
      // Names such as GLIBC_ABI_DT_RELR and GLIBC_PRIVATE sort after every number.
      if (compareSymbolVersions(version, allowed) <= 0) return [];
      const users = imports.filter((symbol) => symbol.version === version && symbol.library === library);
      return { version, library, allowed, symbols: users.map(({ name }) => name) };
    }),
  );
}

export function describeViolation({ version, library, allowed, symbols }: AbiViolation): string {
  const users = symbols.length > 0 ? ` for ${symbols.join(", ")}` : "";
  return `needs ${version} of ${library}${users}; ${ABI_POLICY} allows up to ${allowed}`;
}

/** The shared libraries that the policy applies to. Variants for macOS and Windows are left out. */
export async function librariesOf({ directory, names }: VariantFolder): Promise<string[]> {
  const libraries: string[] = [];
  for (const name of names.filter((each) => !/-(darwin|windows)$/.test(each))) {
    const files = (await listFiles(join(directory, name))).filter((file) =>
      /\.(so(\.\d+)*|node)$/.test(file),
    );
    libraries.push(...files.map((file) => join(directory, name, file)));
  }
  return libraries;
}
