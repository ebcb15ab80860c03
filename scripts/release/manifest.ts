import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";

const MANIFEST = "manifest.json";

/**
 * What `npm run prebuild` put in one folder: a platform's or a pack's. Each has its own manifest, so the outputs
 * of separate jobs merge by copying.
 */
interface Manifest {
  /** SHA-256 by path. */
  files: Record<string, string>;
}

/** The SHA-256 of every file below a folder but its own manifest, by relative path, in a fixed order. */
export function hashFiles(folder: string): Record<string, string> {
  const paths = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(folder, join(entry.parentPath, entry.name)))
    .filter((path) => path !== MANIFEST)
    .sort();
  const hash = (path: string) =>
    createHash("sha256")
      .update(readFileSync(join(folder, path)))
      .digest("hex");
  return Object.fromEntries(paths.map((path) => [path, hash(path)]));
}

export function writeManifest(folder: string): void {
  const manifest: Manifest = { files: hashFiles(folder) };
  writeFileSync(join(folder, MANIFEST), `${JSON.stringify(manifest, null, 2)}\n`);
}

/** The files below a folder that have changed, come or gone since `npm run prebuild`. */
export function unrecordedFiles(folder: string): string[] {
  const path = join(folder, MANIFEST);
  const recorded = existsSync(path) ? (JSON.parse(readFileSync(path, "utf8")) as Manifest).files : {};
  const found = hashFiles(folder);
  return Object.keys({ ...recorded, ...found }).filter((file) => recorded[file] !== found[file]);
}
