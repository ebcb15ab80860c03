import { existsSync } from "node:fs";
import { hostPlatform, toolchain } from "../../../base/declaration.js";
import { KernelError } from "../../../base/errors.js";
import { warn } from "../../../hub/failures.js";
import { isOffline } from "../../../hub/settings.js";
import type { TransferOptions } from "../../../hub/types.js";
import {
  downloadSize,
  megabytes,
  packagesDirectory,
  toolchainDirectory,
} from "../../../toolchain/packages.js";

/** A library that kernels need and the package does not carry. */
export interface Fetchable {
  /** For people: `libtorch 2.13`. */
  readonly title: string;
  /** Its package sets in `toolchain.json`. */
  readonly sets: readonly string[];
  /** The arguments with which `node-kernels install` fetches it. */
  readonly installArguments: string;
}

export interface FetchOptions extends TransferOptions {
  readonly platform?: string;
}

/** Fetches the sets that are absent on the worker thread. With no `onProgress`, a warning states the size. */
export async function fetchSets({ title, sets }: Fetchable, options: FetchOptions): Promise<void> {
  const { platform = hostPlatform, signal, onProgress } = options;
  const absent = sets.filter((set) => !existsSync(packagesDirectory(set, platform)));
  if (absent.length === 0) return;
  const { inBackground } = await import("../../../hub/background.js");
  const total = downloadSize(absent, platform);
  if (!onProgress)
    warn(`Fetching ${title} (${megabytes(total)}) into ${toolchainDirectory()}. This happens once.`);
  for (const [index, set] of absent.entries()) {
    const earlier = downloadSize(absent.slice(0, index), platform);
    const onBytes = (loaded: number) =>
      onProgress?.({ phase: "download", repo: title, loaded: earlier + loaded, total });
    await inBackground("ensurePackages", [set, platform], { signal }, { onBytes });
  }
}

/** As `fetchSets`, for a kernel that is being loaded: offline it fetches nothing. */
export async function fetchForKernel(
  repo: string,
  library: Fetchable,
  options: TransferOptions,
): Promise<void> {
  const absent = library.sets.filter((set) => !existsSync(packagesDirectory(set)));
  if (absent.length === 0 || !isOffline()) return fetchSets(library, options);
  throw new KernelError(
    "NOT_CACHED",
    `${repo} needs ${library.title} (${megabytes(downloadSize(absent))}), and HF_HUB_OFFLINE is set. With PyPI in ` +
      `reach, run \`node-kernels install ${library.installArguments}\`; ${toolchainDirectory()} can then be copied here.`,
  );
}

/** The newest major version of CUDA that libraries are pinned for, and that a driver for `newest` runs. */
export function cudaMajorUpTo(newest: number): number {
  const major = toolchain.cuda.map(({ version }) => version[0]).find((each) => each <= newest);
  if (major) return major;
  throw new KernelError("DRIVER_ERROR", `This driver, for CUDA ${newest}, is too old. Upgrade it.`);
}
