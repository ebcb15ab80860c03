import { toolchain } from "../../base/declaration.js";
import { architectureRefusal, driverRefusal, type Gpu, type GpuCode } from "./gpu-code.js";

/** A build of the built-in CUDA kernels: `cuda13-sm90`, `cuda12-ptx`, or `cuda13-ptx75` for other PTX. */
export interface CudaFlavour extends GpuCode {
  readonly name: string;
  readonly sm: number;
  /** The flavour whose pack holds the device code: this one, or another that compiles to the same. */
  readonly pack: string;
}

export function parseFlavour(name: string): CudaFlavour | undefined {
  const [, major, machineSm, ptxSm] = /^cuda(\d+)-(?:sm(\d{2,3})|ptx(\d{2,3})?)$/.exec(name) ?? [];
  const release = toolchain.cuda.find(({ version }) => version[0] === Number(major));
  if (!release) return undefined;
  const sm = Number(machineSm ?? ptxSm ?? toolchain.ptx);
  const ptx = !machineSm;
  return {
    name,
    sm,
    ptx,
    cuda: release.builtinVersion ?? release.version,
    capability: [Math.floor(sm / 10), sm % 10],
    ...(!ptx && toolchain.exactSm.includes(sm) && { suffix: "a" }),
    pack: ptx ? name : `cuda${major}-sm${toolchain.sameCodeAs[sm] ?? sm}`,
  };
}

/** The names of the CUDA flavours that a release holds. */
export function releasedFlavours(): string[] {
  const targets = [...toolchain.sm.map((sm) => `sm${sm}`), "ptx"];
  return toolchain.cuda.flatMap(({ version }) => targets.map((target) => `cuda${version[0]}-${target}`));
}

/** Why a flavour cannot run on a GPU, or nothing when it can. */
export function refusalOf(flavour: CudaFlavour, gpu: Gpu): string | undefined {
  return architectureRefusal(flavour, gpu) ?? driverRefusal(flavour, gpu);
}

/** The best of these flavours for a GPU: machine code, then the nearest architecture, then the newest CUDA. */
export function bestFlavour(names: readonly string[], gpu: Gpu): CudaFlavour | undefined {
  return names
    .flatMap((name) => parseFlavour(name) ?? [])
    .filter((flavour) => !refusalOf(flavour, gpu))
    .sort((a, b) => Number(a.ptx) - Number(b.ptx) || b.sm - a.sm || b.cuda[0] - a.cuda[0])[0];
}
