// Keeps the author's folders out of a built library, where `__FILE__` and `assert` would put them.
import { existsSync, realpathSync } from "node:fs";
import { dirname, join, sep } from "node:path";
import { packageRoot } from "../base/declaration.js";
import { homeFolder } from "../base/home.js";
import { toolchainDirectory } from "../toolchain/packages.js";

/**
 * The text of a compiler response file (`@file`) with a `-ffile-prefix-map` for each private folder. The flags go
 * in a file because nvcc splits the host compiler's flags at commas and spaces, and hands them to a shell.
 */
export function pathMapFlags(project: string, dependencies: readonly string[]): string {
  // Of the prefixes that match a path, GCC applies the last.
  const names: [folder: string | undefined, name: string][] = [
    [homeFolder(), "home"],
    ...dependencies.map((folder): [string, string] => [folder, "dependency"]),
    [packageRoot, "node-kernels"],
    [toolchainDirectory(), "toolchain"],
    [project, "."],
  ];
  const flags = names.flatMap(([folder, name]) =>
    folder && existsSync(folder) && dirname(folder) !== folder
      ? [folder, realpathSync(folder)].map((path) => `-ffile-prefix-map=${join(path, sep)}=${name}/`)
      : [],
  );
  return [...new Set(flags)].map((flag) => `"${flag.replace(/["\\]/g, "\\$&")}"\n`).join("");
}
