import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { parseFlavour } from "../../lib/native/flavours.js";
import { installedFlavours } from "../../lib/native/prebuilds.js";
import { architectureOf } from "../build/cmake.js";

export const MANIFEST = "manifest.json";

/**
 * What `npm run prebuild` put in one folder: a platform's, or a flavour's within it.
 * Each has its own manifest, so the outputs of separate jobs merge by copying.
 */
export interface Manifest {
  version: 1;
  platform: string;
  cuda?: string;
  architecture?: string;
  /** SHA-256 by path. */
  files: Record<string, string>;
}

/** The SHA-256 of every file below a folder, by relative path, in a fixed order. */
export function hashFiles(
  folder: string,
  skip: (path: string) => boolean = () => false,
): Record<string, string> {
  const paths = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(folder, join(entry.parentPath, entry.name)))
    .filter((path) => !skip(path))
    .sort();
  const hash = (path: string) =>
    createHash("sha256")
      .update(readFileSync(join(folder, path)))
      .digest("hex");
  return Object.fromEntries(paths.map((path) => [path, hash(path)]));
}

/** The paths whose hashes differ, or that only one side has. */
function differences(a: Record<string, string>, b: Record<string, string>): string[] {
  return Object.keys({ ...a, ...b }).filter((path) => a[path] !== b[path]);
}

function ownFiles(folder: string): Record<string, string> {
  const flavours = installedFlavours(folder);
  return hashFiles(
    folder,
    (path) => path === MANIFEST || flavours.some((name) => path.startsWith(`${name}/`)),
  );
}

/** Records the platform folder `root`, or one flavour in it. */
export function writeManifest(root: string, platform: string, flavourName = ""): void {
  const folder = join(root, flavourName);
  const flavour = parseFlavour(flavourName);
  const cuda = flavour && { cuda: flavour.cuda.join("."), architecture: architectureOf(flavour) };
  const manifest: Manifest = { version: 1, platform, ...cuda, files: ownFiles(folder) };
  writeFileSync(join(folder, MANIFEST), `${JSON.stringify(manifest, null, 2)}\n`);
}

/** The files below a platform's folder that are not as `npm run prebuild` left them. */
export function unrecordedFiles(root: string): string[] {
  return ["", ...installedFlavours(root)].flatMap((flavour) => {
    const path = join(root, flavour, MANIFEST);
    const recorded = existsSync(path) ? (JSON.parse(readFileSync(path, "utf8")) as Manifest).files : {};
    return differences(recorded, ownFiles(join(root, flavour))).map((file) => join(flavour, file));
  });
}
