/** Orders versions of one family by number: `GLIBC_2.4` comes before `GLIBC_2.28`. */
export function compareSymbolVersions(left: string, right: string): number {
  return left.localeCompare(right, "en", { numeric: true });
}

/** The highest of `versions` in a family such as `GLIBC` or `GLIBCXX`, as a bare number: `2.34`. */
export function newestVersion(versions: readonly string[], family: string): string | undefined {
  return versions
    .filter((version) => version.startsWith(`${family}_`))
    .map((version) => version.slice(family.length + 1))
    .filter((number) => /^\d/.test(number))
    .sort(compareSymbolVersions)
    .at(-1);
}
