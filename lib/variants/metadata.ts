import * as v from "valibot";
import { parseDocument } from "../document.js";

export const METADATA_FILE = "metadata.json";
export const SIGNATURE_FILE = "metadata.json.sigstore";

/** One hash for each file of a variant, in padded base64, by its `/`-separated path. */
export interface Digest {
  algorithm: "sha256" | "sha512";
  files: Record<string, string>;
}

/** A variant's `metadata.json`, with its keys as they are written there. Unknown keys are kept. */
export interface KernelMetadata {
  name: string;
  id: string;
  version: number;
  license: string;
  "python-depends": string[];
  "kernel-depends"?: { "repo-id": string; version?: number; revision?: string }[];
  /** `archs` holds compute capabilities such as `8.0`, `9.0a` and `9.0+PTX`. */
  backend: { type: string; archs?: string[] };
  digest?: Digest;
  upstream?: string;
  source?: string;
  provenance?: {
    "kernel-builder"?: { version?: string; commit?: string; dirty?: boolean };
    kernel?: { commit?: string; dirty?: boolean };
  };
  [key: string]: unknown;
}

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
