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
