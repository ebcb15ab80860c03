import type { DeclaredTrust } from "./declared-trust.js";
import type { KernelMetadata } from "./variants/metadata.js";
import type { Variant } from "./variants/name.js";

export type Progress =
  /** `loaded` of `total` bytes of a repo's files have been transferred. */
  | { phase: "download" | "upload" | "load"; repo: string; loaded: number; total: number }
  /** A request failed or met the rate limit, and is sent again after `seconds`. */
  | { phase: "wait"; seconds: number; reason: string };

export interface TransferOptions {
  signal?: AbortSignal;
  onProgress?: (progress: Progress) => void;
}

/** Which commit of a repo is meant. At most one of the two is given. */
export interface Selector {
  /** Version N is the branch `vN`. */
  version?: number;
  /** A branch, tag or commit. */
  revision?: string;
}

export interface ResolveOptions extends Selector, TransferOptions {
  /** Load native code from a publisher whom the Hub does not mark as trusted. */
  trustRemoteCode?: boolean;
}

/** A caller's options, with what its package.json adds. */
export interface InstallOptions extends ResolveOptions {
  trusted?: DeclaredTrust;
}

export interface ResolvedKernel {
  repo: string;
  /** The variant's folder. Every file in it has been checked against its hash. */
  directory: string;
  variant: Variant;
  version?: number;
  /** The commit. */
  revision?: string;
  metadata: KernelMetadata;
}

export type RepoType = "kernel" | "model";

export interface RepoFile {
  readonly path: string;
  readonly size: number;
  /** The SHA-256 of an LFS file, or the git blob id of any other. It is also the blob's name in the cache. */
  readonly oid: string;
}

export interface Listing {
  /** By their path from the repo's root. */
  readonly files: readonly RepoFile[];
  /** The names of the folders directly inside. Not filled in a recursive listing. */
  readonly folders: readonly string[];
}
