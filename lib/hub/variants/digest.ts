import { createHash } from "node:crypto";
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { KernelError } from "../../base/errors.js";
import { hashFile } from "../../base/hash-file.js";
import { type Digest, METADATA_FILE, SIGNATURE_FILE } from "./metadata.js";

/** Python leaves these in a variant that it has imported. They are never hashed, fetched or uploaded. */
export function isBytecode(path: string): boolean {
  return path.endsWith(".pyc") || path.split("/").includes("__pycache__");
}

/** The sorted, `/`-separated paths of the files below a folder, bytecode aside. Links to files count. */
export async function listFiles(directory: string): Promise<string[]> {
  const paths: string[] = [];
  for (const entry of await readdir(directory, { withFileTypes: true })) {
    if (isBytecode(entry.name)) continue;
    const path = join(directory, entry.name);
    if (entry.isDirectory()) for (const inner of await listFiles(path)) paths.push(`${entry.name}/${inner}`);
    else if (entry.isFile() || (await stat(path)).isFile()) paths.push(entry.name);
  }
  return paths.sort();
}

/** The `digest` of `metadata.json` for a variant folder. Files named in `known` are not read again. */
export async function computeDigest(
  directory: string,
  algorithm: Digest["algorithm"] = "sha256",
  known?: ReadonlyMap<string, string>,
): Promise<Digest> {
  const files: [string, string][] = [];
  for (const path of await listFiles(directory)) {
    if (path === METADATA_FILE || path === SIGNATURE_FILE) continue;
    const hash =
      known?.get(path) ?? (await hashFile(createHash(algorithm), join(directory, path))).digest("base64");
    files.push([path, hash]);
  }
  return { algorithm, files: Object.fromEntries(files) };
}

/** Throws `INTEGRITY`, naming each missing, changed and extra file, unless the folder matches `digest`. */
export async function checkDigest(
  directory: string,
  digest: Digest,
  knownSha256?: ReadonlyMap<string, string>,
): Promise<void> {
  const known = digest.algorithm === "sha256" ? knownSha256 : undefined;
  const found = new Map(Object.entries((await computeDigest(directory, digest.algorithm, known)).files));
  const faults: string[] = [];
  for (const [path, hash] of Object.entries(digest.files)) {
    if (found.get(path) !== hash) faults.push(`${path} ${found.has(path) ? "has changed" : "is missing"}`);
    found.delete(path);
  }
  for (const path of found.keys()) faults.push(`${path} is not part of the build`);
  if (faults.length > 0) {
    throw new KernelError(
      "INTEGRITY",
      `${directory} does not match the digest in its ${METADATA_FILE}: ${faults.join("; ")}. ` +
        "Restore the files, or build the kernel again.",
    );
  }
}
