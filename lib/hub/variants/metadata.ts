import * as v from "valibot";
import { parseDocument } from "../../base/document.js";
import type { KernelMetadata } from "../../kernel/metadata.js";

export type { Digest, KernelMetadata } from "../../kernel/metadata.js";

export const METADATA_FILE = "metadata.json";
export const SIGNATURE_FILE = "metadata.json.sigstore";

/** Python's parser takes `null` for an absent key. */
function optional<Schema extends v.GenericSchema>(schema: Schema) {
  return v.optional(
    v.pipe(
      v.nullable(schema),
      v.transform((value) => value ?? undefined),
    ),
  );
}

export const versionNumber = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const gitState = { commit: optional(v.string()), dirty: optional(v.boolean()) };

const metadataSchema = v.looseObject({
  name: v.pipe(v.string(), v.nonEmpty()),
  id: v.pipe(v.string(), v.regex(/^\w[\w.-]*$/)),
  version: versionNumber,
  license: v.string(),
  "python-depends": v.array(v.string()),
  "kernel-depends": optional(
    v.array(
      v.object({ "repo-id": v.string(), version: optional(versionNumber), revision: optional(v.string()) }),
    ),
  ),
  backend: v.looseObject({ type: v.string(), archs: optional(v.array(v.string())) }),
  digest: optional(
    v.object({ algorithm: v.picklist(["sha256", "sha512"]), files: v.record(v.string(), v.string()) }),
  ),
  upstream: optional(v.string()),
  source: optional(v.string()),
  provenance: optional(
    v.looseObject({
      "kernel-builder": optional(v.looseObject({ version: optional(v.string()), ...gitState })),
      kernel: optional(v.looseObject(gitState)),
    }),
  ),
});

/** Parses the bytes of a `metadata.json`; `source` names it in the `INVALID_FILE` error. */
export function parseMetadata(bytes: Uint8Array, source: string): KernelMetadata {
  return parseDocument(bytes, JSON.parse, metadataSchema, source);
}
