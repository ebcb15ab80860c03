import { compareSymbolVersions, readElf } from "../elf/index.js";

export const ABI_POLICY = "manylinux_2_28";

/** The newest version in each family that every manylinux_2_28 system has, on x86-64 and on Arm. */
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
