// Decides what a torch variant runs on: the addon's own stable interface, an installed libtorch or a pinned one.
import { KernelError } from "../../base/errors.js";
import { warn } from "../../hub/failures.js";
import type { ResolvedKernel, TransferOptions } from "../../hub/types.js";
import type { Host } from "../../hub/variants/host.js";
import { libtorchFor, refuseLibtorch } from "../../hub/variants/libtorch.js";
import type { BinaryVariant } from "../../hub/variants/name.js";
import type { Library } from "../../kernel/library.js";
import type { Elf } from "../elf/index.js";
import { openTorch, torchBinariesIn } from "./adapter.js";
import { withLibtorchChoice } from "./held-libtorch.js";
import type { Fetchable } from "./libtorch/fetch-sets.js";
import {
  cudaMajorOf,
  fetchableOf,
  librariesReachedBy,
  supplyNvidiaLibraries,
} from "./libtorch/nvidia-libraries.js";
import { needBeyondAddon } from "./open-binary.js";
import { fetchableLibtorch, preparePinned } from "./pinned-libtorch.js";

/** The first thing that a stable-ABI variant needs and the addon lacks. */
function firstGap(binaries: ReadonlyMap<string, Elf>): string | undefined {
  return [...binaries].map(([path, elf]) => needBeyondAddon(path, elf)).find(Boolean);
}

/** For `.catch`: a torch binary loads without a library that cannot be had, and only the ops that use it fail. */
function warnAndGoOn(consequence: string): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof KernelError) || error.code === "ABORTED") throw error;
    warn(`${consequence}: ${error.message}`);
    return undefined;
  };
}

export async function openTorchVariant(
  kernel: ResolvedKernel,
  host: Host,
  options: TransferOptions,
): Promise<Library> {
  const variant = kernel.variant as BinaryVariant;
  const binaries = torchBinariesIn(kernel.directory);
  const supplyNvidia = () =>
    supplyNvidiaLibraries(kernel, options).catch(warnAndGoOn(`Some ops of ${kernel.repo} will fail`));
  const openOnLibtorch = async (host: Host) => {
    const libtorch = libtorchFor(variant, host);
    if (!libtorch) throw new KernelError("NO_VARIANT", `${variant.name}: ${refuseLibtorch(variant, host)}`);
    if (!libtorch.pinned) return openTorch(kernel, binaries, libtorch);
    const prepared = await preparePinned(libtorch, kernel, options);
    await supplyNvidia();
    return openTorch(kernel, binaries, prepared);
  };
  if (variant.abi === "torch") return openOnLibtorch(host);

  const gap = firstGap(binaries);
  if (gap && libtorchFor(variant, host)) {
    const consequence = `${kernel.repo} is loaded without libtorch, so its ops that use ${gap} will fail`;
    const library = await withLibtorchChoice(host, openOnLibtorch).catch(warnAndGoOn(consequence));
    if (library) return library;
  }
  await supplyNvidia();
  return openTorch(kernel, binaries);
}

/** What loading a variant of any kind on `host` may fetch. */
export function librariesToFetch(variant: BinaryVariant, directory: string, host: Host): Fetchable[] {
  const usesLibtorch =
    variant.abi === "torch" || (variant.abi === "torch-stable" && firstGap(torchBinariesIn(directory)));
  const libtorch = usesLibtorch ? libtorchFor(variant, host) : undefined;
  // An installed libtorch has NVIDIA's libraries beside it.
  if (libtorch && !libtorch.pinned) return [];
  const major = cudaMajorOf({ variant });
  return [
    ...(libtorch ? [fetchableLibtorch(libtorch.version, variant.backend === "cuda")] : []),
    ...(major ? librariesReachedBy(directory).map((library) => fetchableOf(library, major)) : []),
  ];
}
