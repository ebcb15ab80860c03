import { existsSync, readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { KernelError, messageOf } from "../errors.js";
import { hostPlatform, packageRoot, toolchain } from "../toolchain/declaration.js";
import { bestFlavour, parseFlavour, refusalOf, type Gpu } from "./flavours.js";

/** The file in a flavour's folder. */
export const KERNEL_ADDON = "kernels.so";

export interface Prebuild {
  readonly flavour: string;
  readonly path: string;
}

/** The folder that holds this platform's binaries. */
export function prebuildRoot(): string {
  return join(packageRoot, "prebuilds", hostPlatform);
}

export function tvmFfiRuntimePath(): string {
  return join(prebuildRoot(), "libtvm_ffi.so");
}

function missing(what: string): KernelError {
  const fix = Object.hasOwn(toolchain.platforms, hostPlatform)
    ? "Reinstall node-kernels or, in a checkout, run `npm run build`."
    : `node-kernels runs on ${Object.keys(toolchain.platforms).join(" and ")}.`;
  return new KernelError("NO_PREBUILD", `${prebuildRoot()} has no ${what}. ${fix}`);
}

/** The path depends on the process's platform and processor alone, never on the environment. */
export function loadCoreAddon(): unknown {
  const path = join(prebuildRoot(), "node-kernels.node");
  if (!existsSync(path)) throw missing(`core addon for ${hostPlatform}`);
  try {
    return createRequire(import.meta.url)(path);
  } catch (cause) {
    const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
    const found = header.glibcVersionRuntime ? `glibc ${header.glibcVersionRuntime}` : "no glibc";
    throw new KernelError(
      "LOAD_FAILED",
      `Could not load ${path}: ${messageOf(cause)}\nReleased binaries need glibc ${toolchain.glibc.join(".")} ` +
        `or newer, and this system has ${found}. If that is met, reinstall node-kernels.`,
      { cause },
    );
  }
}

/** The flavours that have a kernel addon in a platform's folder. */
export function installedFlavours(root = prebuildRoot()): string[] {
  const names = existsSync(root) ? readdirSync(root) : [];
  return names.filter((name) => existsSync(join(root, name, KERNEL_ADDON)));
}

function noneFits(names: string[], gpu: Gpu, fix: string): KernelError {
  const reasons = names.map((name) => {
    const flavour = parseFlavour(name);
    return `\n  ${name}: ${flavour ? refusalOf(flavour, gpu) : "is not a CUDA flavour"}`;
  });
  return new KernelError(
    "NO_PREBUILD",
    `No built-in kernels fit a GPU of compute capability ${gpu.capability.join(".")} with a driver for CUDA ` +
      `${gpu.driver.join(".")}.${reasons.join("")}\n${fix}`,
  );
}

/** The kernel addon for a GPU, or for the CPU. `NODE_KERNELS_FLAVOUR` limits GPUs to `cuda13-ptx`, say, or `cuda12`. */
export function choosePrebuild(gpu?: Gpu, root = prebuildRoot()): Prebuild {
  const installed = installedFlavours(root);
  const at = (flavour: string) => ({ flavour, path: join(root, flavour, KERNEL_ADDON) });
  if (!gpu) {
    if (!installed.includes("cpu")) throw missing("CPU kernels");
    return at("cpu");
  }

  const forced = process.env.NODE_KERNELS_FLAVOUR;
  const forGpus = installed.filter(parseFlavour);
  const candidates = forGpus.filter((name) => !forced || `${name}-`.startsWith(`${forced}-`));
  if (forced && candidates.length === 0) {
    throw new KernelError(
      "NO_PREBUILD",
      `NODE_KERNELS_FLAVOUR is "${forced}", which is not installed. Unset it, or name one of: ` +
        `${forGpus.join(", ") || "(none)"}.`,
    );
  }
  const best = bestFlavour(candidates, gpu);
  if (best) return at(best);
  const oldestGpu = (Math.min(...toolchain.sm) / 10).toFixed(1);
  const oldestDriver = Math.min(...toolchain.cuda.map((release) => release.oldestDriver));
  const fix =
    `A release needs compute capability ${oldestGpu} and driver ${oldestDriver}, or newer. ` +
    "In a checkout, `npm run build` builds for this machine's GPU.";
  throw noneFits(candidates, gpu, forced ? "Unset NODE_KERNELS_FLAVOUR, or name one that fits." : fix);
}
