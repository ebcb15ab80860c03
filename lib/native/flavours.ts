import { toolchain } from "../toolchain/declaration.js";
import type { Version } from "../variants/host.js";

export interface Gpu {
  /** The newest CUDA version that the driver supports. */
  readonly driver: Version;
  readonly capability: Version;
}

/** A build of the built-in CUDA kernels: `cuda13-sm90`, `cuda12-ptx`, or `cuda13-ptx75` for other PTX. */
export interface CudaFlavour {
  readonly name: string;
  readonly cuda: Version;
  readonly sm: number;
  /** Holds PTX, which the driver compiles on first use, in place of machine code. */
  readonly ptx: boolean;
}

export function parseFlavour(name: string): CudaFlavour | undefined {
  const match = /^cuda(\d+)-(?:sm(\d{2,3})|ptx(\d{2,3})?)$/.exec(name);
  const release = toolchain.cuda.find(({ version }) => version[0] === Number(match?.[1]));
  if (!match || !release) return undefined;
  return {
    name,
    cuda: release.builtinVersion ?? release.version,
    sm: Number(match[2] ?? match[3] ?? toolchain.ptx),
    ptx: !match[2],
  };
}

/** The names of the CUDA flavours that a release holds. */
export function releasedFlavours(): string[] {
  const targets = [...toolchain.sm.map((sm) => `sm${sm}`), "ptx"];
  return toolchain.cuda.flatMap(({ version }) => targets.map((target) => `cuda${version[0]}-${target}`));
}

/** Why a flavour cannot run on a GPU, or nothing when it can. */
export function refusalOf({ cuda, sm, ptx }: CudaFlavour, { driver, capability }: Gpu): string | undefined {
  const [major, minor] = [Math.floor(sm / 10), sm % 10];
  const needed = `needs compute capability ${major}.${minor}`;
  if (ptx) {
    if (capability[0] * 10 + capability[1] < sm) return `${needed} or newer`;
  } else if (toolchain.exactSm.includes(sm)) {
    if (capability[0] !== major || capability[1] !== minor) return needed;
  } else if (capability[0] !== major || capability[1] < minor) {
    return `${needed} or a later ${major}.x`;
  }
  // Machine code runs on any driver of its major version, but only a driver as new as the toolkit reads its PTX.
  const oldest: Version = ptx ? cuda : [cuda[0], 0];
  if ((driver[0] - oldest[0] || driver[1] - oldest[1]) < 0) {
    return `needs a driver for CUDA ${oldest.join(".")} or newer`;
  }
  return undefined;
}

/** The best of these flavours for a GPU: machine code, then the nearest architecture, then the newest CUDA. */
export function bestFlavour(names: readonly string[], gpu: Gpu): string | undefined {
  return names
    .flatMap((name) => parseFlavour(name) ?? [])
    .filter((flavour) => !refusalOf(flavour, gpu))
    .sort((a, b) => Number(a.ptx) - Number(b.ptx) || b.sm - a.sm || b.cuda[0] - a.cuda[0])[0]?.name;
}
