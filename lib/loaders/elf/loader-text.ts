/** Reads what the dynamic loader could not find from the text of `dlerror`. */

export function missingLibraryIn(loaderText: string): string | undefined {
  return /([^\s:]+): cannot open shared object file: No such file/.exec(loaderText)?.[1];
}

export function missingSymbolIn(loaderText: string): string | undefined {
  // Before 2.30, glibc uses the second wording for a symbol that has a version.
  const match = /undefined symbol: ([^\s,]+)|symbol ([^\s,]+),? version \S+ not defined/.exec(loaderText);
  return match?.[1] ?? match?.[2];
}
