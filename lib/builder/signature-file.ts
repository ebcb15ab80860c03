import { join } from "node:path";
import * as v from "valibot";
import { parseDocument } from "../base/document.js";
import { KernelError } from "../base/errors.js";
import { parseSignatures, type Signatures, SIGNATURES_FORMAT } from "../kernel/signature.js";
import { readProjectFile } from "./build-config.js";
import type { Project } from "./project.js";
import type { Target } from "./targets.js";

/** A project's signatures. They have a file of their own, because `build.toml` admits no new keys. */
export interface SignatureFile {
  readonly path: string;
  readonly data: Signatures;
}

/** The files that may hold a back end's signatures. The first that exists is used. */
export const signatureFileNames = (backend: string) => [`signature.${backend}.json`, "signature.json"];

export async function readSignatures(project: Project, target: Target): Promise<SignatureFile | undefined> {
  for (const name of signatureFileNames(target.backend)) {
    const path = join(project.directory, name);
    const text = await readProjectFile(path);
    if (text === undefined) continue;
    const json = parseDocument(Buffer.from(text), JSON.parse, v.unknown(), path, "INVALID_PROJECT");
    return { path, data: { format: SIGNATURES_FORMAT, ...parseSignatures(json, path, "INVALID_PROJECT") } };
  }
  return undefined;
}

export function checkSignatures({ path, data }: SignatureFile, ops: readonly string[], target: Target): void {
  const absent = [...Object.keys(data.ops), ...(data.main ? [data.main] : [])].find(
    (name) => !ops.includes(name),
  );
  if (absent === undefined) return;
  throw new KernelError(
    "INVALID_PROJECT",
    `${path} names the op "${absent}", but ${target.name} exports only ${ops.join(", ")}. ` +
      `Correct the name, or give this back end a signature.${target.backend}.json of its own.`,
  );
}
