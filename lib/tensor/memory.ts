import { resolveDevice, resolveGpu, type DeviceName } from "../cuda/device.js";
import { native, type MemoryStats } from "../native/binding.js";
import { dtypeInfo, type DType } from "./dtype.js";
import { Layout, type Shape } from "./layout.js";
import { Storage } from "./storage.js";
import { Tensor } from "./tensor.js";

/** What this thread's tensors take on a device. */
export function memoryStats(device?: DeviceName): MemoryStats {
  return native().memoryStats(resolveDevice(device));
}

/** Collects garbage tensors and gives cached memory back to the driver, for other programs. Blocks. */
export function emptyCache(device?: DeviceName): void {
  native().emptyCache(resolveDevice(device));
}

/** The bytes that new tensors could take on a GPU: what the driver has free, and the cache. */
export function availableMemory(device?: DeviceName): number {
  const ordinal = resolveGpu(device, "availableMemory");
  return native().freeMemory(ordinal) + native().memoryStats(ordinal).cachedBytes;
}

/**
 * Zeroed host memory that a running kernel and JavaScript can both read and write: `tensor` is the GPU's
 * view of `buffer`. Use `Atomics` on it, since nothing orders the two sides.
 */
export function mappedTensor(
  shape: Shape,
  dtype: DType,
  device?: DeviceName,
): { tensor: Tensor; buffer: ArrayBuffer } {
  const layout = Layout.of(resolveGpu(device, "Mapped memory"), dtypeInfo(dtype), shape);
  const storage = Storage.take();
  const buffer = native().allocateMapped(storage.slot, layout.device, layout.bytes);
  return { tensor: new Tensor(storage, layout, 0), buffer };
}
