import type { Version } from "../../base/version.js";

export interface Libtorch {
  readonly version: Version;
  readonly cuda?: Version;
  readonly cxx11Abi: boolean;
  /** Holds an installed one's libraries. Absent when choosing for another machine. */
  readonly folder?: string;
  /** Set for a release that this package fetches. */
  readonly pinned?: true;
}

/** What a machine can run. Variant choice reads nothing else, so it also works for another machine. */
export interface Host {
  readonly cpu: string;
  readonly os: string;
  /** The GPU to choose for; absent when the CPU back end is wanted. */
  readonly cuda?: {
    /** The newest CUDA version that the driver supports. */
    readonly driver: Version;
    readonly capability: Version;
  };
  readonly tvmFfi: Version;
  /** The newest torch stable ABI that can be served without libtorch. */
  readonly torchStableAbi?: Version;
  /** The installed libtorch. */
  readonly libtorch?: Libtorch;
  /** The pinned releases of libtorch that may be fetched where the installed one does not fit, best first. */
  readonly pinnedLibtorches?: readonly Version[];
}

/** The machine in one line, for messages. */
export function describeHost({ cpu, os, cuda, libtorch }: Host): string {
  const device = cuda
    ? `compute capability ${cuda.capability.join(".")}, driver for CUDA ${cuda.driver.join(".")}`
    : "CPU back end";
  return `${cpu}-${os}, ${device}, ${libtorch ? `libtorch ${libtorch.version.join(".")}` : "no libtorch"}`;
}
