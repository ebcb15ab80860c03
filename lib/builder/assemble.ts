import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, mkdtemp, readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { METADATA_KEY, type Signatures } from "../kernel/signature.js";
import { checkDigest, computeDigest, type KernelMetadata, METADATA_FILE } from "../hub/variants/index.js";
import { type Project, WORK_DIRECTORY } from "./project.js";
import { provenanceOf } from "./provenance.js";
import { pythonFiles, pythonTemplates } from "./python-package.js";
import { formatSourceRecord, type SourceHashes, SOURCES_KEY } from "./source-record.js";
import type { Target } from "./targets.js";
import { renderTemplate } from "./templates.js";

export type Files = ReadonlyMap<string, Uint8Array | string>;

/** A linked library, and the facts about it that go into the variant's metadata. */
export interface Linked {
  readonly library: string;
  /** Set if the id was compiled into the library. Otherwise it is made from the variant's files. */
  readonly id?: string;
  readonly ops: readonly string[];
  readonly archs: readonly string[];
  readonly signatures: Signatures | undefined;
  readonly sources: SourceHashes;
  /** The text of a NOTICE file, which names the licences of what the library holds. */
  readonly notice?: string;
}

export async function writeFiles(directory: string, files: Files): Promise<void> {
  for (const [path, content] of files) {
    await mkdir(dirname(join(directory, path)), { recursive: true });
    await writeFile(join(directory, path), content);
  }
}

/** Python treats variants with equal ids as one build, so the id includes a hash of the variant's contents. */
export function idOf(
  project: Project,
  target: Target,
  description: object,
  parts: Iterable<Uint8Array | string>,
): string {
  const hash = createHash("sha256").update(JSON.stringify(description));
  for (const part of parts) hash.update(createHash("sha256").update(part).digest());
  return `_${project.moduleName}_${target.backend}_${hash.digest("hex").slice(0, 12)}`;
}

async function stage(
  project: Project,
  target: Target,
  linked: Linked,
  directory: string,
): Promise<KernelMetadata> {
  const { general } = project;
  const forBackend = target.cuda ? [general, general.cuda] : [general];
  const description = {
    name: general.name,
    version: general.version,
    license: general.license,
    upstream: general.upstream,
    source: general.source,
    "python-depends": forBackend.flatMap((table) => table["python-depends"]),
    "kernel-depends": forBackend.flatMap((table) => table["kernel-depends"]),
    backend: { type: target.backend, archs: linked.archs.length > 0 ? [...linked.archs] : undefined },
    [METADATA_KEY]: linked.signatures,
  };
  const library = await readFile(linked.library);
  const files = await pythonFiles(project, linked.ops);
  if (linked.notice) files.set("NOTICE", linked.notice);
  const loader = (id: string) => renderTemplate(`${pythonTemplates(project)}/_ops.py`, { id });
  const id =
    linked.id ?? idOf(project, target, description, [library, await loader(""), ...[...files].flat()]);
  await writeFiles(directory, files.set(`${id}.so`, library).set("_ops.py", await loader(id)));
  const provenance = await provenanceOf(project.directory);
  const digest = await computeDigest(directory);
  return { id, ...description, digest, provenance, [SOURCES_KEY]: formatSourceRecord(linked.sources) };
}

async function holds(directory: string, metadata: KernelMetadata, text: string): Promise<boolean> {
  try {
    await checkDigest(directory, metadata.digest!);
    return (await readFile(join(directory, METADATA_FILE), "utf8")) === text;
  } catch {
    return false;
  }
}

/**
 * Assembles a variant in a temporary folder, then renames that to `directory`. An identical variant that is
 * already there is left alone, so it keeps its Sigstore signature.
 */
export async function assembleVariant(
  project: Project,
  target: Target,
  linked: Linked,
  directory: string,
): Promise<{ metadata: KernelMetadata; changed: boolean }> {
  const scratch = await mkdtemp(join(project.directory, WORK_DIRECTORY, "stage-"));
  try {
    const staged = join(scratch, "new");
    const metadata = await stage(project, target, linked, staged);
    const text = `${JSON.stringify(metadata, null, 2)}\n`;
    if (await holds(directory, metadata, text)) return { metadata, changed: false };
    await writeFile(join(staged, METADATA_FILE), text);
    await mkdir(dirname(directory), { recursive: true });
    if (existsSync(directory)) await rename(directory, join(scratch, "old"));
    await rename(staged, directory);
    return { metadata, changed: true };
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
