import type { Version } from "../../base/version.js";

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
  /** The libtorch that classic torch variants would run on. */
  readonly libtorch?: {
    readonly version: Version;
    readonly cuda?: Version;
    readonly cxx11Abi: boolean;
    /** Holds its libraries. Absent when choosing for another machine. */
    readonly folder?: string;
  };
}

/** The machine in one line, for messages. */
export function describeHost({ cpu, os, cuda, libtorch }: Host): string {
  const device = cuda
    ? `compute capability ${cuda.capability.join(".")}, driver for CUDA ${cuda.driver.join(".")}`
    : "CPU back end";
  return `${cpu}-${os}, ${device}, ${libtorch ? `libtorch ${libtorch.version.join(".")}` : "no libtorch"}`;
}
