import { join } from "node:path";
import * as v from "valibot";
import { parseDocument } from "../base/document.js";
import { KernelError, messageOf } from "../base/errors.js";
import { mergeParameters } from "../kernel/op.js";
import { parseSignatures, type Signatures, SIGNATURES_FORMAT } from "../kernel/signature.js";
import { readProjectFile } from "./build-config.js";
import type { DeclaredOps } from "./framework.js";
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

/** Refuses signatures that would make the kernel fail to load. */
export function checkSignatures({ path, data }: SignatureFile, ops: DeclaredOps, target: Target): void {
  const absent = [...Object.keys(data.ops), ...(data.main ? [data.main] : [])].find((name) => !ops.has(name));
  if (absent !== undefined) {
    throw new KernelError(
      "INVALID_PROJECT",
      `${path} names the op "${absent}", but ${target.name} exports only ${[...ops.keys()].join(", ")}. ` +
        `Correct the name, or give this back end a signature.${target.backend}.json of its own.`,
    );
  }
  try {
    for (const [name, signature] of Object.entries(data.ops))
      mergeParameters(name, ops.get(name)?.parameters, signature);
  } catch (cause) {
    throw new KernelError("INVALID_PROJECT", `${path}: ${messageOf(cause)}`, { cause });
  }
}
