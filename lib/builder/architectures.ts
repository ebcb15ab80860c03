import { KernelError } from "../base/errors.js";
import { toolchain } from "../base/declaration.js";
import { CAPABILITY, describeBadCapability } from "./build-config.js";

/** Machine code for every architecture in `toolchain.json`, plus PTX of the newest one for future GPUs. */
export const DEFAULT_CAPABILITIES = toolchain.sm.map(
  (sm, index) => `${(sm / 10).toFixed(1)}${index === toolchain.sm.length - 1 ? "+PTX" : ""}`,
);

export function checkCapability(text: string): void {
  if (!CAPABILITY.test(text)) throw new KernelError("INVALID_ARGUMENT", `${describeBadCapability(text)}.`);
}

function parse(capability: string): { sm: number; code: string; ptx: boolean } {
  const [, major, minor, suffix, ptx] = CAPABILITY.exec(capability) ?? [];
  return { sm: Number(`${major}${minor}`), code: `${major}${minor}${suffix}`, ptx: ptx !== undefined };
}

/** Drops the capabilities that an nvcc does not support, as kernel-builder does: one list serves all CUDA versions. */
export function knownCapabilities(
  capabilities: readonly string[],
  architectures: readonly number[],
): string[] {
  return capabilities.filter((capability) => architectures.includes(parse(capability).sm));
}

export function gencodeFlags(capabilities: readonly string[]): string[] {
  return capabilities.map(parse).flatMap(({ code, ptx }) => {
    const outputs = ptx ? [`sm_${code}`, `compute_${code}`] : [`sm_${code}`];
    return outputs.map((output) => `-gencode=arch=compute_${code},code=${output}`);
  });
}

export function sortCapabilities(capabilities: Iterable<string>): string[] {
  return [...new Set(capabilities)].sort((left, right) => parse(left).sm - parse(right).sm);
}
