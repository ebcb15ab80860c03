// What an upload changes: local files compared with those of a branch.
import { existsSync } from "node:fs";
import { realpath, stat } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { CommitOperation } from "@huggingface/hub";
import { KernelError } from "../base/errors.js";
import { hashFile } from "../base/hash-file.js";
import { checkDigest, listFiles } from "./variants/digest.js";
import { findVariants } from "./variants/folder.js";
import { isSafePath } from "./cache-layout.js";
import { startHash } from "./repo-cache.js";
import type { RepoFile } from "./types.js";

/** Files that are replaced together, in one commit: a variant, the benchmarks or the card. */
export interface FileSet {
  /** The path on disk of each path in the repo. */
  files: Map<string, string>;
  /** Whether a path in the repo belongs to this set, and so is deleted if the set lacks it. */
  owns: (path: string) => boolean;
}

export interface LocalBuild {
  variants: readonly string[];
  /** The distinct versions in the variants' metadata. */
  versions: number[];
  sets: FileSet[];
  card?: FileSet;
}

/** Operations of one commit, and the bytes of each file in it. */
export interface Change {
  operations: CommitOperation[];
  sizes: Map<string, number>;
}

const isBenchmark = (path: string) => /^benchmarks\/benchmark[^/]*\.py$/.test(path);

async function fileSet(directory: string, prefix: string, owns: FileSet["owns"]): Promise<FileSet> {
  const files = new Map<string, string>();
  for (const name of await listFiles(directory)) {
    const path = `${prefix}/${name}`;
    if (!owns(path)) continue;
    if (!isSafePath(path)) {
      throw new KernelError(
        "INVALID_FILE",
        `${JSON.stringify(path)} has a backslash or control character. Rename it.`,
      );
    }
    files.set(path, join(directory, name));
  }
  return { files, owns };
}

/** Reads and checks everything local, so that a faulty build fails before the first request. */
export async function readLocalBuild(project: string): Promise<LocalBuild> {
  const folder = await findVariants(project);
  const versions = new Set<number>();
  const sets: FileSet[] = [];
  for (const name of folder.names) {
    const { version, digest } = await folder.metadata(name);
    const directory = join(folder.directory, name);
    if (digest) await checkDigest(directory, digest);
    versions.add(version);
    sets.push(await fileSet(directory, `build/${name}`, (path) => path.startsWith(`build/${name}/`)));
  }
  const benchmarks = join(project, "benchmarks");
  if (existsSync(benchmarks)) sets.push(await fileSet(benchmarks, "benchmarks", isBenchmark));
  const cardPath = join(folder.directory, "CARD.md");
  const card = existsSync(cardPath)
    ? { files: new Map([["README.md", cardPath]]), owns: () => false }
    : undefined;
  return { variants: folder.names, versions: [...versions], sets, card };
}

/** Deletes what a new branch inherits from `main` but must not keep: other builds, their benchmarks and a redirect. */
export function inheritedFiles(sets: readonly FileSet[]): FileSet {
  const isBuild = (path: string) =>
    path.startsWith("build/") || isBenchmark(path) || path === "kernel-status.toml";
  return { files: new Map(), owns: (path) => isBuild(path) && !sets.some((set) => set.owns(path)) };
}

async function isSame(source: string, remote: RepoFile | undefined): Promise<boolean> {
  if (remote?.size !== (await stat(source)).size) return false;
  return (await hashFile(startHash(remote), source)).digest("hex") === remote.oid;
}

async function changeFor({ files, owns }: FileSet, remote: ReadonlyMap<string, RepoFile>): Promise<Change> {
  const stale = [...remote.keys()].filter((path) => owns(path) && !files.has(path));
  const change: Change = {
    operations: stale.map((path) => ({ operation: "delete", path })),
    sizes: new Map(),
  };
  let unchanged = stale.length === 0;
  for (const [path, source] of files) unchanged &&= await isSame(source, remote.get(path));
  if (unchanged) return change;
  // Every file of the set is committed, so a concurrent upload cannot leave a mix. LFS skips the files it has.
  for (const [path, source] of files) {
    change.operations.push({
      operation: "addOrUpdate",
      path,
      content: pathToFileURL(await realpath(source)),
    });
    change.sizes.set(path, (await stat(source)).size);
  }
  return change;
}

/** Packs the sets' changes into commits of about `limit` operations. A set is never split between two. */
export async function planCommits(sets: readonly FileSet[], remote: readonly RepoFile[], limit: number) {
  const byPath = new Map(remote.map((file) => [file.path, file]));
  const commits: Change[] = [];
  for (const set of sets) {
    const change = await changeFor(set, byPath);
    if (change.operations.length === 0) continue;
    const last = commits.at(-1);
    if (!last || last.operations.length + change.operations.length > limit) {
      commits.push(change);
    } else {
      last.operations = last.operations.concat(change.operations);
      for (const [path, size] of change.sizes) last.sizes.set(path, size);
    }
  }
  return commits;
}
