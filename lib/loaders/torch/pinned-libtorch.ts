// Fetches and opens a pinned libtorch.
//
// libtorch_cuda.so links to nearly 2 GB of NVIDIA's libraries, which few kernels ever reach. So an edited copy of it is
// loaded that names none of them. Its imports from them are bound to forwarding functions, which fail with a
// message until the library is opened, for this kernel or for a later one.
import { realpathSync } from "node:fs";
import { join } from "node:path";
import type { Version } from "../../base/version.js";
import type { ResolvedKernel, TransferOptions } from "../../hub/types.js";
import type { Libtorch } from "../../hub/variants/host.js";
import { type LibtorchPart, libtorchSet } from "../../toolchain/libtorch.js";
import { packagesDirectory } from "../../toolchain/packages.js";
import { planRelink } from "../elf/index.js";
import { type Fetchable, fetchForKernel } from "./libtorch/fetch-sets.js";
import {
  absenceOf,
  NVIDIA_LIBRARIES,
  nvidiaLibraryOf,
  openIfPresent,
  untilLibraryIsOpen,
} from "./libtorch/nvidia-libraries.js";
import { torchNative } from "./native.js";

const LEFT_OUT_LIBRARY = /^lib(cu(blas|fft|rand|sparse|solver|dnn|file)|nvrtc|nccl|torch_nvshmem)/;
const LEFT_OUT_FUNCTION = /^(cu(blas|fft|rand|sparse|solver|dnn|File)|nvrtc|nccl)|nvshmem/;

export function fetchableLibtorch(version: Version, cuda: boolean): Fetchable {
  const parts: LibtorchPart[] = cuda ? ["cpu", "cuda"] : ["cpu"];
  return {
    title: `libtorch ${version.join(".")}`,
    sets: parts.map((part) => libtorchSet(version, part)),
    installArguments: `libtorch@${version.join(".")} --backend ${cuda ? "cuda" : "cpu"}`,
  };
}

export const pinnedFolder = (version: Version, part: LibtorchPart) =>
  join(packagesDirectory(libtorchSet(version, part)), "torch", "lib");

function standInFor(symbol: string): bigint | undefined {
  if (!LEFT_OUT_FUNCTION.test(symbol)) return undefined;
  const library = nvidiaLibraryOf(symbol);
  const message = library
    ? `The kernel called a torch op that needs ${absenceOf(library)}`
    : "The kernel called a torch op that needs cuDNN, cuSOLVER, NCCL or another library that node-kernels does not " +
      "fetch. Install PyTorch, and name its environment in NODE_KERNELS_LIBTORCH.";
  return untilLibraryIsOpen(symbol, torchNative().torchFailingFunction(message));
}

let cudaIsOpen = false;

function openCuda({ version, cuda }: Libtorch, folder: string): void {
  if (cudaIsOpen) return;
  const path = join(pinnedFolder(version, "cuda"), "libtorch_cuda.so");
  const plan = planRelink(path, { bind: standInFor, drop: (name) => LEFT_OUT_LIBRARY.test(name) });
  // To the addon this is one more binary on libtorch_cpu. It loads each id once for all threads.
  torchNative().torchOpen(`libtorch_cuda ${version.join(".")}`, path, plan, { folder, cuda: false });
  for (const library of NVIDIA_LIBRARIES) openIfPresent(library, cuda![0]);
  cudaIsOpen = true;
}

/** Gets a pinned libtorch ready for a kernel, and gives it with its folder. */
export async function preparePinned(
  libtorch: Libtorch,
  kernel: ResolvedKernel,
  options: TransferOptions,
): Promise<Libtorch> {
  const cuda = kernel.variant.backend === "cuda";
  await fetchForKernel(kernel.repo, fetchableLibtorch(libtorch.version, cuda), options);
  const folder = realpathSync(pinnedFolder(libtorch.version, "cpu"));
  if (cuda) openCuda(libtorch, folder);
  return { ...libtorch, folder };
}
