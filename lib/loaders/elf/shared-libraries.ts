import { readdirSync } from "node:fs";
import { join } from "node:path";

/** The shared libraries in a variant's folder. */
export function sharedLibrariesIn(directory: string): string[] {
  const files = readdirSync(directory, { recursive: true, encoding: "utf8" });
  return files
    .filter((file) => file.endsWith(".so"))
    .sort()
    .map((file) => join(directory, file));
}
