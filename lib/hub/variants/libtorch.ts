// Which libtorch a torch variant would run on.
import { platformOf } from "../../base/declaration.js";
import { compareVersions, type Version } from "../../base/version.js";
import { pinnedLibtorches } from "../../toolchain/libtorch.js";
import type { Host, Libtorch } from "./host.js";
import type { BinaryVariant } from "./name.js";

/** Whether the name alone shows that a variant cannot run without libtorch. */
export function needsLibtorch({ abi, abiVersion }: BinaryVariant, { torchStableAbi }: Host): boolean {
  if (abi !== "torch-stable") return abi === "torch";
  return !torchStableAbi || compareVersions(abiVersion, torchStableAbi) > 0;
}

function serves(
  libtorch: Libtorch,
  { abi, abiVersion, cxx11Abi, backendVersion: cuda }: BinaryVariant,
): boolean {
  const newer = compareVersions(libtorch.version, abiVersion);
  return (
    (abi === "torch" ? newer === 0 : newer >= 0) &&
    (cxx11Abi ?? libtorch.cxx11Abi) === libtorch.cxx11Abi &&
    (!cuda || (libtorch.cuda?.[0] === cuda[0] && libtorch.cuda[1] >= cuda[1]))
  );
}

function pinnedFor({ cpu, os }: Host): Libtorch[] {
  return pinnedLibtorches(platformOf(cpu, os)).map((each) => ({ ...each, cxx11Abi: true, pinned: true }));
}

/** The installed libtorch if it serves the variant, or else the best pinned one that does. */
export function libtorchFor(variant: BinaryVariant, host: Host): Libtorch | undefined {
  const pinned = pinnedFor(host);
  const allowed = (host.pinnedLibtorches ?? []).map((version) =>
    pinned.find((each) => compareVersions(each.version, version) === 0),
  );
  return [host.libtorch, ...allowed].find((libtorch) => libtorch && serves(libtorch, variant));
}

function describe(version: Version, cuda: Version | undefined, cxx11Abi: boolean | undefined): string {
  const abi = cxx11Abi === false ? " with the pre-C++11 ABI" : "";
  return `${version.join(".")} for ${cuda ? `CUDA ${cuda.join(".")}` : "the CPU"}${abi}`;
}

/** Why a classic variant has no libtorch on `host`, or `undefined` if it has one. */
export function refuseLibtorch(variant: BinaryVariant, host: Host): string | undefined {
  if (libtorchFor(variant, host)) return undefined;
  const { abiVersion, backendVersion: cuda, cxx11Abi } = variant;
  const { libtorch } = host;
  const wanted = describe(abiVersion, cuda, cxx11Abi);
  const found = libtorch ? describe(libtorch.version, libtorch.cuda, libtorch.cxx11Abi) : "none";
  if (host.pinnedLibtorches && pinnedFor(host).some((pinned) => serves(pinned, variant))) {
    const chosen = libtorch ? found : host.pinnedLibtorches[0]?.join(".");
    return (
      `needs libtorch ${wanted}, but this process has chosen ${chosen}, and can hold only one. ` +
      `To use ${abiVersion.join(".")} for every kernel, set NODE_KERNELS_LIBTORCH=${abiVersion.join(".")}`
    );
  }
  const advice = `install libtorch ${wanted} to use it (found: ${found})`;
  if (cxx11Abi === false) return advice;
  // PyPI has each torch release for one CUDA version only. PyTorch's own index has the others.
  const index = `https://download.pytorch.org/whl/${cuda ? `cu${cuda.join("")}` : "cpu"}`;
  return `${advice}: pip install "torch==${abiVersion.join(".")}.*" --index-url ${index}`;
}
