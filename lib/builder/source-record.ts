// A variant's metadata records the hash of every project file that it was built from, so that `upload` can refuse
// a build that is older than its sources. Hashes, unlike time stamps, survive a copy or a fresh checkout.
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { parse } from "smol-toml";
import * as v from "valibot";
import { hashFile } from "../base/hash-file.js";
import type { KernelMetadata } from "../hub/variants/metadata.js";
import { readProjectFile } from "./build-config.js";
import { readProject, type Project } from "./project.js";
import { pythonDirectory, pythonSources } from "./python-package.js";
import { signatureFileNames } from "./signature-file.js";

/** The key in `metadata.json`. Variants from node-kernels 0.1.0 and from kernel-builder do not have it. */
export const SOURCES_KEY = "node-kernels-sources";

/** SHA-256 hashes in base64, by path relative to the project. */
export type SourceHashes = Record<string, string>;

const sourceRecord = v.object({ format: v.literal(1), files: v.record(v.string(), v.string()) });

export function formatSourceRecord(hashes: SourceHashes): v.InferOutput<typeof sourceRecord> {
  return {
    format: 1,
    files: Object.fromEntries(Object.entries(hashes).sort(([a], [b]) => (a < b ? -1 : 1))),
  };
}

/** Adds what one step read. If two steps read different states of a file, neither hash describes the library. */
export function addSources(sources: SourceHashes, read: SourceHashes): void {
  for (const [path, hash] of Object.entries(read))
    sources[path] = (sources[path] ?? hash) === hash ? hash : "";
}

/** Hashes those of `paths` that exist. */
export async function hashSources(directory: string, paths: Iterable<string>): Promise<SourceHashes> {
  const entries: [string, string][] = [];
  for (const path of paths) {
    const file = resolve(directory, path);
    if (existsSync(file)) entries.push([path, (await hashFile(createHash("sha256"), file)).digest("base64")]);
  }
  return Object.fromEntries(entries);
}

/** Comments, layout and the `[general.hub]` table do not affect a build, so they are left out of this hash. */
async function hashBuildConfig(directory: string): Promise<string> {
  const config = parse((await readProjectFile(join(directory, "build.toml"))) ?? "");
  const settings = { ...config, general: { ...(config.general as object), hub: undefined } };
  return createHash("sha256").update(JSON.stringify(settings)).digest("base64");
}

/** Hashes the sources that no compiler reads: the settings, the signatures and the Python package. */
export async function hashUncompiledSources(project: Project, backend: string): Promise<SourceHashes> {
  const { directory } = project;
  const signature = signatureFileNames(backend).find((name) => existsSync(join(directory, name)));
  const python = (await pythonSources(project)).map((name) =>
    relative(directory, join(pythonDirectory(project), name)),
  );
  const files = await hashSources(directory, [...(signature ? [signature] : []), ...python]);
  return { ...files, "build.toml": await hashBuildConfig(directory) };
}

/** The project's files that were edited, added or deleted after the variant was built. */
export async function changedSources(directory: string, metadata: KernelMetadata): Promise<string[]> {
  const record = metadata[SOURCES_KEY];
  if (!v.is(sourceRecord, record)) return [];
  const present = await hashSources(directory, Object.keys(record.files));
  // A release job may have `build.toml` and the builds, but no sources to compare.
  if (Object.keys(present).every((path) => path === "build.toml")) return [];
  const current = {
    ...present,
    ...(await hashUncompiledSources(await readProject(directory), metadata.backend.type)),
  };
  return Object.keys({ ...record.files, ...current }).filter((path) => current[path] !== record.files[path]);
}
