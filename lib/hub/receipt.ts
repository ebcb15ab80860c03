// A receipt records a finished load: the variant that was chosen for a machine, and the stamps (size, inode and
// times) that its files had when their hashes were checked. While the stamps match, a load needs only `stat` calls.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { stampOf } from "../base/files.js";
import type { Host } from "./variants/host.js";
import { libtorchFor, needsLibtorch } from "./variants/libtorch.js";
import { KERNEL_REPO_TYPES, RECORDS, repoFolder } from "./cache-layout.js";
import { declaresTrust } from "./declared-trust.js";
import type { InstallOptions, ResolvedKernel } from "./types.js";

/** This file exists if the Hub marked the repo's publisher as trusted when it was last asked. */
export const TRUST_RECORD = `${RECORDS}/trusted`;

/** This file names the owner to whom the Hub has redirected the repo, after which its name alone earns no trust. */
export const NEW_OWNER_RECORD = `${RECORDS}/new-owner`;

export interface Receipt extends Pick<ResolvedKernel, "variant" | "metadata"> {
  /** The stamp of each file and folder, by its path in the variant. A folder's stamp reveals added files. */
  stamps: [path: string, stamp: string | undefined][];
}

/** A file name that differs between any two machines for which the choice of variant may differ. */
export function hostKey({ cpu, os, cuda, tvmFfi, torchStableAbi, libtorch }: Host): string {
  const torch = [torchStableAbi, libtorch?.version, libtorch?.cuda, libtorch?.cxx11Abi];
  return [cpu, os, cuda?.driver, cuda?.capability, tvmFfi, ...torch].join("-").replace(/[^\w-]/g, ".");
}

export function receiptPath(commit: string, host: Host): string {
  return `${RECORDS}/loads/${commit}-${hostKey(host)}.json`;
}

/** The kernel as it was last loaded, if nothing about it has changed since. */
export function redeemReceipt(
  repo: string,
  commit: string,
  host: Host,
  { version, trustRemoteCode, trusted = [] }: InstallOptions,
): ResolvedKernel | undefined {
  for (const type of KERNEL_REPO_TYPES) {
    const folder = repoFolder(type, repo);
    const has = (record: string) => existsSync(join(folder, record));
    const isDeclared = declaresTrust(trusted, repo) && !has(NEW_OWNER_RECORD);
    if (trustRemoteCode !== true && !isDeclared && !has(TRUST_RECORD)) continue;
    try {
      const text = readFileSync(join(folder, receiptPath(commit, host)), "utf8");
      const { variant, metadata, stamps } = JSON.parse(text) as Receipt;
      // The key does not say which pinned releases of libtorch the machine allows.
      if (variant.abi !== "python" && needsLibtorch(variant, host) && !libtorchFor(variant, host)) continue;
      const directory = join(folder, "snapshots", commit, "build", variant.name);
      if (stamps.every(([path, stamp]) => stamp && stampOf(join(directory, path)) === stamp)) {
        return { repo, directory, variant, version: version ?? metadata.version, revision: commit, metadata };
      }
    } catch {
      // A missing or damaged receipt only means that the files are checked in full.
    }
  }
  return undefined;
}
