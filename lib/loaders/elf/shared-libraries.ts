import { readdirSync } from "node:fs";
import { join } from "node:path";
import { isWindows } from "../../base/declaration.js";

/** The shared libraries in a variant's folder. */
export function sharedLibrariesIn(directory: string): string[] {
  const files = readdirSync(directory, { recursive: true, encoding: "utf8" });
  return files
    .filter((file) => (isWindows ? /\.(dll|pyd)$/i : /\.so$/).test(file))
    .sort()
    .map((file) => join(directory, file));
}
