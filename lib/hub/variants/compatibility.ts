import { architectureRefusal, driverRefusal, type GpuCode } from "../../runtime/native/gpu-code.js";
import { compareVersions, type Version } from "../../base/version.js";
import type { Host } from "./host.js";
import { libtorchFor, needsLibtorch, refuseLibtorch } from "./libtorch.js";
import type { KernelMetadata } from "./metadata.js";
import type { BinaryVariant, Variant } from "./name.js";

const dotted = (version: Version) => version.join(".");

/** Why the name alone rules a variant out on `host`, or `undefined` if it does not. */
export function refuseByName(variant: Variant, host: Host): string | undefined {
  if (variant.abi === "python")
    return "holds only Python source, which Node cannot run; `node-kernels export` compiles such Triton and CuTe DSL kernels";
  if (variant.cpu !== host.cpu || variant.os !== host.os) {
    return `built for ${variant.cpu}-${variant.os}, not ${host.cpu}-${host.os}`;
  }
  const backend = host.cuda ? "cuda" : "cpu";
  if (variant.backend !== backend) {
    const hint = variant.backend === "cpu" ? ' (ask for it with backend: "cpu")' : "";
    return `built for the ${variant.backend} back end, not ${backend}${hint}`;
  }
  if (host.cuda && driverRefusal({ cuda: variant.backendVersion!, ptx: false }, host.cuda)) {
    return `needs a driver for CUDA ${variant.backendVersion![0]}, but this one supports ${dotted(host.cuda.driver)}`;
  }
  return refuseAbi(variant, host);
}

function refuseAbi(variant: BinaryVariant, host: Host): string | undefined {
  if (host.os === "windows" && variant.abi !== "tvm-ffi")
    return "is a torch binary, and those load only on Linux or WSL 2";
  const needed = dotted(variant.abiVersion);
  switch (variant.abi) {
    case "tvm-ffi":
      if (compareVersions(variant.abiVersion, host.tvmFfi) === 0) return undefined;
      return `needs tvm-ffi ${needed}, but this release has ${dotted(host.tvmFfi)}`;
    case "torch-stable": {
      const served = host.torchStableAbi;
      if (!needsLibtorch(variant, host) || libtorchFor(variant, host)) return undefined;
      return `needs torch's stable ABI ${needed}, but this release serves ${served ? `up to ${dotted(served)}` : "none"}`;
    }
    case "torch":
      return refuseLibtorch(variant, host);
  }
}

/** The code that an entry of `archs`, such as `9.0a` or `8.6+PTX`, stands for. */
function codeOf(arch: string, cuda: Version): GpuCode[] {
  const [, major, minor, suffix, hasPtx] = /^(\d+)\.(\d+)([af])?(\+PTX)?$/.exec(arch) ?? [];
  if (!major) return [];
  const code = { cuda, capability: [Number(major), Number(minor)], suffix, ptx: false } as GpuCode;
  return hasPtx ? [code, { ...code, ptx: true }] : [code];
}

/** Why `metadata.json` rules a variant out. A kernel launched on the wrong GPU may end the process. */
export function refuseByMetadata(
  variant: BinaryVariant,
  metadata: KernelMetadata,
  host: Host,
): string | undefined {
  const { type, archs = [] } = metadata.backend;
  if (type !== variant.backend) return `its metadata names the ${type} back end, not ${variant.backend}`;
  const gpu = host.cuda;
  const codes = archs.flatMap((arch) => codeOf(arch, variant.backendVersion!));
  if (!gpu || codes.length === 0) return undefined;

  const { capability, driver } = gpu;
  const fitting = codes.filter((code) => !architectureRefusal(code, gpu));
  if (fitting.length === 0) {
    return `built for compute capability ${archs.join(", ")}, but the GPU has ${dotted(capability)}`;
  }
  if (fitting.some((code) => !code.ptx || !driverRefusal(code, gpu))) return undefined;
  return (
    `has only PTX for compute capability ${dotted(capability)}, and a driver for CUDA ${dotted(driver)} ` +
    `cannot compile that of CUDA ${dotted(variant.backendVersion!)}; update the driver`
  );
}

/** tvm-ffi is called directly, the stable ABI needs no libtorch, and classic builds load all of it. */
const ABI_ORDER = ["tvm-ffi", "torch-stable", "torch"];

/** Orders variants best first. */
export function byPreference(host: Host): (a: BinaryVariant, b: BinaryVariant) => number {
  const cuda = (variant: BinaryVariant) => variant.backendVersion ?? [0, 0];
  const aheadOfDriver = (variant: BinaryVariant) =>
    Number(host.cuda !== undefined && compareVersions(cuda(variant), host.cuda.driver) > 0);
  /** The place among the pinned releases of the libtorch that a variant would run on, or -1 if it needs none of them. */
  const pinnedRank = (variant: BinaryVariant) => {
    const libtorch = needsLibtorch(variant, host) ? libtorchFor(variant, host) : undefined;
    if (!libtorch?.pinned) return -1;
    return host.pinnedLibtorches!.findIndex((version) => compareVersions(version, libtorch.version) === 0);
  };
  return (a, b) =>
    Number(needsLibtorch(a, host)) - Number(needsLibtorch(b, host)) ||
    Number(pinnedRank(a) >= 0) - Number(pinnedRank(b) >= 0) ||
    ABI_ORDER.indexOf(a.abi) - ABI_ORDER.indexOf(b.abi) ||
    aheadOfDriver(a) - aheadOfDriver(b) ||
    pinnedRank(a) - pinnedRank(b) ||
    compareVersions(b.abiVersion, a.abiVersion) ||
    compareVersions(cuda(b), cuda(a)) * (aheadOfDriver(a) ? -1 : 1) ||
    Number(a.cxx11Abi !== undefined) - Number(b.cxx11Abi !== undefined);
}
