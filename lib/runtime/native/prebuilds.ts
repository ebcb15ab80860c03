import { existsSync, readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { KernelError, messageOf } from "../../base/errors.js";
import { hostPlatform, isWindows, packageRoot, toolchain } from "../../base/declaration.js";
import { bestFlavour, parseFlavour, refusalOf, releasedFlavours, type CudaFlavour } from "./flavours.js";
import type { Gpu } from "./gpu-code.js";

/** The remedy for a binary that is missing or damaged. */
export const REINSTALL = "Reinstall node-kernels or, in a checkout, run `npm run build`.";

/** The folder that holds this platform's binaries. */
export function prebuildRoot(): string {
  return join(packageRoot, "prebuilds", hostPlatform);
}

/** The folder that holds the packs of device code, which serve every platform. */
export function packRoot(): string {
  return join(packageRoot, "prebuilds", "device");
}

export function tvmFfiRuntimePath(): string {
  return join(prebuildRoot(), isWindows ? "tvm_ffi.dll" : "libtvm_ffi.so");
}

function missing(what: string): KernelError {
  const fix = Object.hasOwn(toolchain.platforms, hostPlatform)
    ? REINSTALL
    : `node-kernels runs on ${Object.keys(toolchain.platforms).join(", ")}.`;
  return new KernelError("NO_PREBUILD", `${prebuildRoot()} has no ${what}. ${fix}`);
}

/** The parts of node-gyp-build that read the tags in a prebuild's file name. */
interface PrebuildTags {
  parseTags: (file: string) => { file: string } | undefined;
  matchTags: (runtime: string, abi: string) => (tags: unknown) => boolean;
}

const require = createRequire(import.meta.url);

/** node-gyp-build's own search is not used, since variables such as `npm_config_arch` would redirect it. */
function findCoreAddon(): string {
  const { parseTags, matchTags } = require("node-gyp-build/node-gyp-build.js") as PrebuildTags;
  const files = existsSync(prebuildRoot()) ? readdirSync(prebuildRoot()) : [];
  const addon = files.map(parseTags).find(matchTags("node", process.versions.modules));
  if (!addon) throw missing(`core addon for ${hostPlatform}`);
  return join(prebuildRoot(), addon.file);
}

function systemNeeded(): string {
  if (isWindows) return "Windows 10 or newer";
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  const found = header.glibcVersionRuntime ? `glibc ${header.glibcVersionRuntime}` : "no glibc";
  return `glibc ${toolchain.glibc.join(".")} or newer, and this system has ${found}`;
}

export function loadCoreAddon(): unknown {
  const path = findCoreAddon();
  try {
    return require(path);
  } catch (cause) {
    const advice = `Released binaries need ${systemNeeded()}. If that is met, reinstall node-kernels.`;
    throw new KernelError("LOAD_FAILED", `Could not load ${path}: ${messageOf(cause)}\n${advice}`, { cause });
  }
}

/** The flavours whose packs are in `root`. */
export function installedFlavours(root = packRoot()): string[] {
  const packs = existsSync(root) ? readdirSync(root) : [];
  return [...new Set([...releasedFlavours(), ...packs])].filter((name) => {
    const flavour = parseFlavour(name);
    return flavour && packs.includes(flavour.pack);
  });
}

function noneFits(names: string[], gpu: Gpu, fix: string): KernelError {
  const reasons = names.map((name) => `\n  ${name}: ${refusalOf(parseFlavour(name)!, gpu)}`);
  return new KernelError(
    "NO_PREBUILD",
    `No built-in kernels fit a GPU of compute capability ${gpu.capability.join(".")} with a driver for CUDA ` +
      `${gpu.driver.join(".")}.${reasons.join("")}\n${fix}`,
  );
}

/** The best installed flavour for a GPU. `NODE_KERNELS_FLAVOUR` limits the choice to `cuda13-ptx`, say, or `cuda12`. */
export function chooseFlavour(gpu: Gpu, root = packRoot()): CudaFlavour {
  const forced = process.env.NODE_KERNELS_FLAVOUR;
  const installed = installedFlavours(root);
  const candidates = installed.filter((name) => !forced || `${name}-`.startsWith(`${forced}-`));
  if (forced && candidates.length === 0) {
    throw new KernelError(
      "NO_PREBUILD",
      `NODE_KERNELS_FLAVOUR is "${forced}", which is not installed. Unset it, or name one of: ` +
        `${installed.join(", ") || "(none)"}.`,
    );
  }
  const best = bestFlavour(candidates, gpu);
  if (best) return best;
  const released = !forced && bestFlavour(releasedFlavours(), gpu);
  if (released) throw noneFits(candidates, gpu, `${join(root, released.pack)} is missing. ${REINSTALL}`);
  const oldestGpu = (Math.min(...toolchain.sm) / 10).toFixed(1);
  const oldestDriver = Math.min(...toolchain.cuda.map((release) => release.oldestDriver));
  const fix = `A release needs compute capability ${oldestGpu} and driver ${oldestDriver}, or newer.`;
  throw noneFits(candidates, gpu, forced ? "Unset NODE_KERNELS_FLAVOUR, or name one that fits." : fix);
}
