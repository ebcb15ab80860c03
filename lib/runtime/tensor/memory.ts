import { freemem } from "node:os";
import { CPU, deviceProperties, resolveDevice, resolveGpu, type DeviceName } from "../device/device.js";
import { native, type MemoryStats } from "../native/binding.js";

/** What this thread's tensors take on a device. */
export function memoryStats(device?: DeviceName): MemoryStats {
  return native().memoryStats(resolveDevice(device));
}

/** Gives the system the memory of freed CPU tensors. glibc keeps blocks of up to 32 MB for reuse, however many there are. */
export function trimHeap(): void {
  native().trimHeap();
}

/** Collects garbage tensors and gives cached memory back to the driver or the system, for other programs. Blocks. */
export function emptyCache(device?: DeviceName): void {
  const ordinal = resolveDevice(device);
  native().emptyCache(ordinal);
  if (ordinal === CPU) trimHeap();
}

/** The bytes that new tensors could take on a GPU: what is free, and the cache. */
export function availableMemory(device?: DeviceName): number {
  const ordinal = resolveGpu(device, "availableMemory");
  const { integrated, totalMemory } = deviceProperties(ordinal);
  // For a GPU that shares the system's memory, the driver counts the file cache as used, though the system
  // gives it up on demand. `freemem` counts it as available.
  const free = Math.max(native().freeMemory(ordinal), integrated ? freemem() : 0);
  return Math.min(totalMemory, free + native().memoryStats(ordinal).cachedBytes);
}
