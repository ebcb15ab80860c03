/** Finds NVIDIA's NCCL library, or fetches it. */
import { join } from "node:path";
import { isWindows } from "../base/declaration.js";
import { KernelError, messageOf } from "../base/errors.js";
import type { TransferOptions } from "../hub/types.js";
import { missingLibraryIn } from "../loaders/elf/loader-text.js";
import { cudaMajorUpTo, type Fetchable, fetchForKernel } from "../loaders/torch/libtorch/fetch-sets.js";
import { driverVersion } from "../runtime/device/device.js";
import { type Binding, type Callable, native } from "../runtime/native/binding.js";
import { packagesDirectory } from "../toolchain/packages.js";

export type CollectiveName = "allReduce" | "reduceScatter" | "allGather" | "broadcast" | "send" | "receive";

/** `binding/abi/communicator.h` describes these. */
export interface Communicator {
  readonly collectives: Readonly<Record<CollectiveName, Callable>>;
  hasJoined(): boolean;
  abort(reason: string): void;
  /** Starts closing, and says whether that has finished. */
  close(): boolean;
}

/** The exports of `binding/abi/nccl.cc`. */
interface NcclBinding extends Binding {
  /** Sets `NCCL_SOCKET_IFNAME`, unless the process has it. A worker thread's `process.env` would not reach NCCL. */
  defaultNcclInterface(name: string): void;
  ncclUniqueId(library: string): Buffer;
  joinNccl(
    library: string,
    device: number,
    id: Buffer,
    rank: number,
    size: number,
    timeoutMs: number,
  ): Communicator;
}

export const ncclBinding = native as () => NcclBinding;

const FILE = "libnccl.so.2";

export const fetchableNccl = (major: number): Fetchable => ({
  title: `NCCL for CUDA ${major}`,
  sets: [`nccl${major}`],
  installArguments: `nccl --cuda ${major}`,
});

/** The library's name or path. An installed one comes first, since a cluster's own is set up for its network. */
export async function findNccl(options: TransferOptions): Promise<string> {
  if (isWindows) throw new KernelError("LOAD_FAILED", "NVIDIA makes NCCL only for Linux. Use WSL 2.");
  try {
    native().openLibrary(FILE);
    return FILE;
  } catch (error) {
    if (!missingLibraryIn(messageOf(error))) throw error;
  }
  const nccl = fetchableNccl(cudaMajorUpTo(driverVersion()![0]));
  await fetchForKernel("joinGroup", nccl, options);
  return join(packagesDirectory(nccl.sets[0]!), "nvidia/nccl/lib", FILE);
}
