import { readFileSync } from "node:fs";
import { machine } from "node:os";
import { join } from "node:path";
import { getLocalKernel, Tensor } from "node-kernels";
import { expect } from "vitest";
import { ensurePackages } from "../../lib/toolchain/packages.js";
import { scratchFolder, variantFiles } from "../support/hub/index.js";
import { buildFixture } from "../support/native.js";

/** The `torch` folder of PyTorch's own wheel: its headers, and a libtorch whose CPU part loads with no GPU. */
export const torchFolder = join(await ensurePackages("torch"), "torch");

export const stableVariant = (minor = 10, backend = "cpu") =>
  `torch-stable-abi2${minor}-${backend}-${machine()}-linux`;
export const CLASSIC_VARIANT = `torch216-cxx11-cpu-${machine()}-linux`;

/** Builds a fixture as kernel-builder would: for stable ABI 2.`minor`, or with none for the classic one. */
export function buildTorchFixture(name: string, minor?: number, more: string[] = []) {
  const target = minor
    ? [`-DTORCH_TARGET_VERSION=0x02${minor.toString(16).padStart(2, "0")}000000000000`]
    : [];
  const libraries = [`-L${torchFolder}/lib`, "-Wl,-z,now,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"];
  const flags = [
    `-isystem${torchFolder}/include`,
    `-DNAMESPACE=fixture_${minor ?? "classic"}`,
    ...target,
    ...libraries,
  ];
  return buildFixture(`test/torch/fixtures/${name}`, { flags: [...flags, ...more] });
}

export const filesOf = (variant: string, library: string, metadata?: object) =>
  variantFiles(variant, { binary: readFileSync(library), metadata });

/** A folder that `getLocalKernel` takes. It lasts for the running test. */
export const kernelFolder = (variant: string, library: string) => scratchFolder(filesOf(variant, library));

export async function loadFixture(variant: string, library: string, options = {}) {
  return getLocalKernel(await kernelFolder(variant, library), {
    backend: "cpu",
    libtorch: variant.includes("stable") ? "none" : torchFolder,
    ...options,
  });
}

export const cpu = (values, options = {}) => Tensor.from(values, { device: "cpu", ...options });
export const valuesOf = async (tensor) => [...(await tensor.toArray())];
export const error = (code: string, message: RegExp) =>
  expect.objectContaining({ code, message: expect.stringMatching(message) });
