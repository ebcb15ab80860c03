// What a wrapper may ask about the GPU that it is exported for, answered with no GPU.
import { toolchain } from "../../base/declaration.js";
import { KernelError } from "../../base/errors.js";

export interface Gpu {
  /** As in a variant's metadata. From 9.0 on, Triton and CuTe DSL compile for one architecture alone: `9.0a`. */
  readonly capability: string;
  readonly sm: number;
  /** The most that one block can have, in bytes. */
  readonly sharedMemory: number;
  /** A typical GPU of this architecture. */
  readonly name: string;
  readonly multiprocessors: number;
}

// Shared memory is in KiB, from the CUDA Programming Guide's table of compute capabilities.
const GPUS: readonly Gpu[] = (
  [
    [80, 163, "A100", 108],
    [86, 99, "GeForce RTX 3090", 82],
    [87, 163, "Jetson AGX Orin", 16],
    [89, 99, "GeForce RTX 4090", 128],
    [90, 227, "H100", 132],
    [100, 227, "B200", 148],
    [103, 227, "B300", 148],
    [120, 99, "GeForce RTX 5090", 170],
    [121, 99, "GB10", 48],
  ] as const
).map(([sm, kibibytes, name, multiprocessors]) => ({
  capability: `${(sm / 10).toFixed(1)}${sm >= 90 ? "a" : ""}`,
  sm,
  sharedMemory: kibibytes * 1024,
  name: `NVIDIA ${name}`,
  multiprocessors,
}));

/** The GPUs of these compute capabilities, oldest first. By default, those that `toolchain.json` also has. */
export function selectGpus(capabilities?: readonly string[]): Gpu[] {
  const answersTo = (gpu: Gpu, text: string) => [text, `${text}a`].includes(gpu.capability);
  const unknown = capabilities?.find((text) => !GPUS.some((gpu) => answersTo(gpu, text)));
  if (unknown !== undefined) {
    const known = GPUS.map(({ capability }) => capability.replace("a", "")).join(", ");
    const message = `Cannot export for compute capability ${JSON.stringify(unknown)}. Choose from ${known}.`;
    throw new KernelError("INVALID_ARGUMENT", message);
  }
  return GPUS.filter(
    (gpu) => capabilities?.some((text) => answersTo(gpu, text)) ?? toolchain.sm.includes(gpu.sm),
  );
}
