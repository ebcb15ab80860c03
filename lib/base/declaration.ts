import { existsSync, readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { KernelError } from "./errors.js";
import type { Version } from "../base/version.js";

/** Pinned packages that are installed together into one folder. */
export interface PackageSet {
  readonly pip?: readonly string[];
  /** A regular expression for the paths to take from the wheels. By default, all of them. */
  readonly members?: string;
  /** The Linux platforms that have these wheels, if not both do. */
  readonly platforms?: readonly string[];
  readonly conda?: readonly string[];
  /** Symbolic links to add, since a wheel cannot hold any. */
  readonly links?: Readonly<Record<string, string>>;
  /** Files to delete. A compiler's `specs` would write its own folder into every binary. */
  readonly remove?: readonly string[];
  /** Keep each conda package's licence in `licenses/<package>`, because a release redistributes some of its code. */
  readonly licenses?: boolean;
  /** The program that the set exists for, relative to its folder. */
  readonly program?: string;
}

export interface CudaRelease {
  readonly version: Version;
  /**
   * Builds the built-in kernels instead, from the set `nvcc<major>.<minor>`. CUDA 12.8 makes Hub variants that
   * more Python users can load, but its assembler serialises the matrix instructions of Hopper attention.
   */
  readonly builtinVersion?: Version;
  /** The first driver branch that runs this major version. */
  readonly oldestDriver: number;
  /** Where the toolkit lies inside the `nvcc<major>` set. */
  readonly root: string;
  /** Where the runtime lies inside the `cudart<major>` set. */
  readonly runtimeRoot: string;
}

/** The torch releases whose wheels on PyPI are built for one CUDA version. */
export interface LibtorchSeries extends Pick<PackageSet, "platforms"> {
  readonly cuda: Version;
  /** Newest first. */
  readonly torch: readonly string[];
  /** The wheels that even `libtorch_cpu.so` links to. */
  readonly runtime: readonly string[];
}

export interface Platform {
  /** The system's name in variants. */
  readonly os: "linux" | "windows";
  /** The processor's name in wheel tags and compiler triples. */
  readonly cpu: string;
  readonly conda: string;
  /** The only package sets that the platform has. Without this list it has all. */
  readonly packages?: readonly string[];
}

/** The contents of `toolchain.json`. */
export interface Declaration {
  readonly platforms: Readonly<Record<string, Platform>>;
  /** The newest glibc that a released binary may need. */
  readonly glibc: Version;
  readonly tvmFfi: Version;
  /** Newest first. */
  readonly cuda: readonly [CudaRelease, ...CudaRelease[]];
  readonly sm: readonly number[];
  /** Architectures that compile to the same machine code as an earlier one, and so share its pack. */
  readonly sameCodeAs: Readonly<Record<number, number>>;
  /** Architectures compiled with their `a` suffix, whose code runs on that compute capability alone. */
  readonly exactSm: readonly number[];
  /** The virtual architecture of the PTX fallback. */
  readonly ptx: number;
  /** Newest first. */
  readonly libtorch: readonly LibtorchSeries[];
  readonly packages: Readonly<Record<string, PackageSet>>;
}

function findPackageRoot(): string {
  // In a bundle, this URL names the bundle, or is missing (CommonJS output).
  const url = import.meta.url as string | undefined;
  const root = url?.startsWith("file:") && resolve(fileURLToPath(url), "../../..");
  if (root && existsSync(join(root, "toolchain.json"))) return root;
  throw new KernelError(
    "NO_PREBUILD",
    "node-kernels cannot find its own files, so it has probably been bundled. Mark it external " +
      "(esbuild: --external:node-kernels; webpack: externals; Next.js: serverExternalPackages), " +
      "and install it beside the bundle.",
  );
}

/** The folder that holds this package's `package.json`. */
export const packageRoot = findPackageRoot();

export const toolchain = JSON.parse(readFileSync(join(packageRoot, "toolchain.json"), "utf8")) as Declaration;

/** This package's `package.json`. */
export function readPackageManifest(): {
  name: string;
  version: string;
  description: string;
  files: string[];
} {
  return JSON.parse(readFileSync(join(packageRoot, "package.json"), "utf8")) as ReturnType<
    typeof readPackageManifest
  >;
}

/** This machine, as prebuild folders name it: `linux-x64`. */
export const hostPlatform = `${process.platform}-${process.arch}`;

export const isWindows = process.platform === "win32";

/** This machine's system, as variants name it. */
export const hostOs = isWindows ? "windows" : process.platform;

/** The platform whose processor and system have these names, such as `x86_64` and `linux`. */
export function platformOf(cpu: string, os: string = hostOs): string {
  const found = Object.entries(toolchain.platforms).find(([, each]) => each.cpu === cpu && each.os === os);
  return found?.[0] ?? `${os}-${cpu}`;
}

/** The platforms for which a package set can be fetched. */
export function platformsWith(name: string, { platforms }: Pick<PackageSet, "platforms">): string[] {
  return Object.entries(toolchain.platforms)
    .filter(([platform, { packages }]) => packages?.includes(name) ?? platforms?.includes(platform) ?? true)
    .map(([platform]) => platform);
}
