import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { native, type DeviceFacts } from "../native/binding.js";
import type { Gpu } from "../native/gpu-code.js";
import { CPU } from "../native/shared-constants.js";
import type { Version } from "../../base/version.js";

/** `"cuda"` is `"cuda:0"`. */
export type DeviceName = "cpu" | "cuda" | `cuda:${number}`;

export { CPU };

export interface DeviceProperties extends DeviceFacts {
  readonly device: DeviceName;
  readonly computeCapability: Version;
}

let driver: { version: number; deviceCount: number } | undefined;
const openDriver = () => (driver ??= native().openDriver());

/** The newest CUDA version that the installed driver supports; undefined with no driver. */
export function driverVersion(): Version | undefined {
  const { version } = openDriver();
  return version ? [Math.floor(version / 1000), Math.floor((version % 1000) / 10)] : undefined;
}

const capabilityOf = (ordinal: number): Version => native().computeCapability(ordinal);

const properties: DeviceProperties[] = [];

export function deviceProperties(ordinal: number): DeviceProperties {
  return (properties[ordinal] ??= Object.freeze({
    device: deviceName(ordinal),
    computeCapability: capabilityOf(ordinal),
    ...native().deviceFacts(ordinal),
  }));
}

/** The GPUs. None where there is no NVIDIA driver; a driver that fails is an error. */
export function devices(): DeviceProperties[] {
  return Array.from({ length: openDriver().deviceCount }, (_, ordinal) => deviceProperties(ordinal));
}

export const deviceName = (ordinal: number): DeviceName => (ordinal === CPU ? "cpu" : `cuda:${ordinal}`);

export const isDeviceName = (name: string): name is DeviceName => /^(cpu|cuda(:\d+)?)$/.test(name);

/** The GPUs that this thread has named so far. */
export const gpusInUse = new Set<number>();

export const DRIVER_LIBRARY = process.platform === "win32" ? "nvcuda.dll" : "libcuda.so.1";

function useGpu(ordinal: number, user: string): number {
  const { deviceCount, version } = openDriver();
  if (ordinal >= deviceCount) {
    const hidden = process.env.CUDA_VISIBLE_DEVICES;
    const found = !version
      ? `no NVIDIA driver is installed (${DRIVER_LIBRARY} was not found)`
      : `the driver reports ${deviceCount} GPU${deviceCount === 1 ? "" : "s"}` +
        (hidden === undefined ? "" : ` with CUDA_VISIBLE_DEVICES="${hidden}"`);
    throw new KernelError(
      "NO_DEVICE",
      `${user} needs cuda:${ordinal}, but ${found}. Run \`node-kernels doctor\`.`,
    );
  }
  gpusInUse.add(ordinal);
  return ordinal;
}

const resolved = new Map<unknown, number>();

/** The ordinal of a device that exists, or of the default one. `user` is named in the error. */
export function resolveDevice(name?: unknown, user = "This call"): number {
  let ordinal = resolved.get(name);
  if (ordinal !== undefined) return ordinal;
  if (name === undefined) ordinal = openDriver().deviceCount > 0 ? useGpu(0, user) : CPU;
  else if (typeof name !== "string" || !isDeviceName(name))
    throw invalidArgument("device", '"cpu", "cuda" or "cuda:N"', name);
  else ordinal = name === "cpu" ? CPU : useGpu(Number(name.slice("cuda:".length)), user);
  resolved.set(name, ordinal);
  return ordinal;
}

/** As `resolveDevice`, for what only a GPU can do. */
export function resolveGpu(name: unknown, user: string): number {
  const ordinal = resolveDevice(name ?? "cuda", user);
  if (ordinal === CPU) throw new KernelError("DEVICE_MISMATCH", `${user} needs a GPU, not the CPU.`);
  return ordinal;
}

/** What choosing a binary needs to know about a GPU. */
export function describeGpu(ordinal: number): Gpu {
  return { driver: driverVersion()!, capability: capabilityOf(ordinal) };
}
