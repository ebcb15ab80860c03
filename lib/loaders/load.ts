/** Turns a variant's folder into a kernel. */
import { CPU, describeGpu, deviceName, resolveDevice } from "../runtime/device/device.js";
import { KernelError } from "../base/errors.js";
import type { ResolvedKernel, TransferOptions } from "../hub/types.js";
import { refuseByMetadata } from "../hub/variants/compatibility.js";
import type { Host } from "../hub/variants/host.js";
import { createKernel, type Kernel } from "../kernel/kernel.js";
import type { Library, NativeOp } from "../kernel/library.js";
import { METADATA_KEY, parseSignatures, type Signatures } from "../kernel/signature.js";
import { openTvmFfi } from "./tvm-ffi.js";

type Adapter = (kernel: ResolvedKernel, host: Host, options: TransferOptions) => Promise<Library>;

const openTorchVariant: Adapter = async (...args) =>
  (await import("./torch/open-variant.js")).openTorchVariant(...args);

/** By a variant's ABI. */
const ADAPTERS: Record<string, Adapter> = {
  "tvm-ffi": openTvmFfi,
  "torch-stable": openTorchVariant,
  torch: openTorchVariant,
};

const libraries = new Map<string, Library>();

/** Opens a variant's binaries, after fetching any library that they need. */
export async function openLibrary(
  resolved: ResolvedKernel,
  host: Host,
  options: TransferOptions = {},
): Promise<Library> {
  const { directory, variant } = resolved;
  const adapter = ADAPTERS[variant.abi];
  if (!adapter)
    throw new KernelError("NO_VARIANT", `${variant.name} is not a kind of build that Node can load.`);
  // A rebuild puts another library, with another id, into the same folder. A repo's name brings signatures.
  const key = `${resolved.metadata.id} ${resolved.repo} ${directory}`;
  const library = libraries.get(key) ?? (await adapter(resolved, host, options));
  libraries.set(key, library);
  return library;
}

export function ownSignatures({ metadata, directory }: ResolvedKernel): Signatures | undefined {
  const declared = metadata[METADATA_KEY];
  return declared === undefined
    ? undefined
    : parseSignatures(declared, `"${METADATA_KEY}" in ${directory}/metadata.json`);
}

/** A variant is chosen for one device, but tensors may be on any. */
function checkDevice({ repo, variant, metadata }: ResolvedKernel, host: Host, device: number): void {
  const wanted = variant.backend === "cpu" ? "cpu" : "cuda";
  const found = device === CPU ? "cpu" : "cuda";
  if (wanted !== found) {
    throw new KernelError(
      "DEVICE_MISMATCH",
      `${repo} was loaded as ${variant.name}, but the tensors are on ${deviceName(device)}. Move them with ` +
        `\`.to("${wanted}")\`, or load it with \`{ backend: "${found}" }\`.`,
    );
  }
  const reason =
    device !== CPU &&
    variant.abi !== "python" &&
    refuseByMetadata(variant, metadata, { ...host, cuda: describeGpu(device) });
  if (reason)
    throw new KernelError("DEVICE_MISMATCH", `${repo} cannot run on ${deviceName(device)}: ${reason}`);
}

export async function loadKernel(
  resolved: ResolvedKernel,
  host: Host,
  {
    backend,
    signatures,
    signal,
    onProgress,
  }: TransferOptions & { backend?: string; signatures?: Signatures },
): Promise<Kernel> {
  const { repo, variant, version, revision, metadata } = resolved;
  const own = ownSignatures(resolved);
  const library = await openLibrary(resolved, host, { signal, onProgress });
  const unknown = Object.keys(signatures?.ops ?? {}).find((name) => !library.ops.has(name));
  if (unknown !== undefined) {
    const message = `signatures describes "${unknown}", but the ops of ${repo} are ${[...library.ops.keys()].join(", ")}.`;
    throw new KernelError("INVALID_ARGUMENT", message);
  }

  const checked = new Set<number>();
  const guard = (op: NativeOp): NativeOp => ({
    ...op,
    bind(device) {
      if (device === CPU && op.hasCpuCode) return op.bind(device);
      if (!checked.has(device)) checkDevice(resolved, host, device);
      checked.add(device);
      return op.bind(device);
    },
  });
  const ops = new Map([...library.ops].map(([name, op]) => [name, guard(op)]));
  const source = { repo, variant: variant.name, version, revision, metadata };
  return createKernel(source, { ...library, ops }, [own, signatures], () => resolveDevice(backend));
}
