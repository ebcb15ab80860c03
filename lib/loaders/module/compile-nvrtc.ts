import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { KernelError, messageOf } from "../../base/errors.js";
import { isWindows, toolchain } from "../../base/declaration.js";
import { ensurePackages, type FetchOptions, packagesDirectory } from "../../toolchain/packages.js";
import { compareVersions, type Version } from "../../base/version.js";
import { moduleBinding, type NvrtcRequest, type NvrtcResult } from "./module-binding.js";

/** A copy of NVRTC, which need not be on this machine yet. */
export interface Nvrtc {
  /** Part of the compile cache's key. It differs between copies that could give different code. */
  readonly identity: string;
  /** What every compilation needs, such as where CUDA's headers are. */
  readonly flags: readonly string[];
  /** Set if CUDA's headers are not installed with this copy: gives a copy that has them. */
  readonly withHeaders?: () => Nvrtc;
  /** Downloads this copy if necessary, and gives its libraries in the order to open them. */
  libraries(options: FetchOptions): Promise<string[]>;
}

/** The folders of each pinned set, by CUDA's major version. The first holds the library. */
const PINNED_FOLDERS: Record<number, readonly [string, ...string[]]> = {
  13: ["nvidia/cu13"],
  12: ["nvidia/cuda_nvrtc", "nvidia/cuda_runtime", "nvidia/cuda_cccl"],
};

/** From this version on, NVRTC initialises the driver to use the driver's own cache, unless given `--no-cache`. */
const FIRST_WITH_CACHE: Version = [12, 9];

const includeFolders = (roots: readonly string[]) =>
  roots.flatMap((root) => [join(root, "include"), join(root, "include", "cccl")]);

function flagsFor(version: Version, roots: readonly string[]): string[] {
  const flags = includeFolders(roots).map((folder) => `--include-path=${folder}`);
  return compareVersions(version, FIRST_WITH_CACHE) < 0 ? flags : [...flags, "--no-cache"];
}

/** Where a toolkit keeps NVRTC, and the names of its two libraries. The pattern captures the minor version. */
const layoutOf = (major: number) =>
  isWindows
    ? {
        folders: ["bin/x86_64", "bin/x64", "bin"],
        nvrtc: `nvrtc64_${major}0_0.dll`,
        builtins: new RegExp(`^nvrtc-builtins64_${major}(\\d+)\\.dll$`),
      }
    : {
        folders: ["lib64", "lib"],
        nvrtc: `libnvrtc.so.${major}`,
        builtins: new RegExp(`^libnvrtc-builtins\\.so\\.${major}\\.(\\d+)$`),
      };

/** NVRTC opens its built-ins by their bare name, so that library comes first and is already loaded by then. */
function librariesIn(root: string, major: number): { paths: string[]; minor: number } | undefined {
  const { folders, nvrtc, builtins } = layoutOf(major);
  const folder = folders.map((each) => join(root, each)).find((each) => existsSync(join(each, nvrtc)));
  const found =
    folder &&
    readdirSync(folder)
      .map((name) => builtins.exec(name))
      .find(Boolean);
  return found
    ? { paths: [join(folder, found[0]), join(folder, nvrtc)], minor: Number(found[1]) }
    : undefined;
}

/** One header each from the CUDA runtime and from CCCL, which are packaged separately. */
const PROBED_HEADERS = ["cuda_fp16.h", "cuda/std/cstdint"];

/** The folders whose `include` may have a toolkit's headers. conda keeps them only under `targets`. */
function headerRoots(root: string): string[] {
  const targets = join(root, "targets");
  if (existsSync(join(root, "include", PROBED_HEADERS[0]!)) || !existsSync(targets)) return [root];
  return [root, ...readdirSync(targets).map((name) => join(targets, name))];
}

/** NVIDIA's runtime container images have NVRTC and no headers. Such a copy falls back on `pinned`. */
function installedNvrtcs(oldest: Version, pinned: () => Nvrtc): Nvrtc[] {
  return [process.env.CUDA_HOME, isWindows ? process.env.CUDA_PATH : "/usr/local/cuda"].flatMap((root) => {
    const found = root && librariesIn(root, oldest[0]);
    if (!found || found.minor < oldest[1]) return [];
    const roots = headerRoots(root);
    const hasHeaders = PROBED_HEADERS.every((header) =>
      includeFolders(roots).some((folder) => existsSync(join(folder, header))),
    );
    return {
      identity:
        found.paths.map((path) => `${path} ${statSync(path).size}`).join() + (hasHeaders ? "" : " bare"),
      flags: flagsFor([oldest[0], found.minor], roots),
      withHeaders: hasHeaders ? undefined : pinned,
      libraries: () => Promise.resolve(found.paths),
    };
  });
}

function pinnedNvrtc(version: Version): Nvrtc {
  const [major] = version;
  const name = `nvrtc${major}`;
  const root = packagesDirectory(name);
  const folders = (PINNED_FOLDERS[major] ?? []).map((folder) => join(root, folder));
  return {
    identity: root,
    flags: flagsFor(version, folders),
    async libraries(options) {
      await ensurePackages(name, options);
      const found = librariesIn(folders[0] ?? root, major);
      if (found) return found.paths;
      throw new KernelError(
        "NO_TOOLCHAIN",
        `${root} holds no NVRTC. Delete it, and it will be fetched again.`,
      );
    },
  };
}

/** An installed NVRTC whose code the driver can run, preferably one with headers; or else the pinned one. */
export function chooseNvrtc(driver: Version | undefined): Nvrtc {
  const versions = toolchain.cuda
    .map(({ version }) => version)
    .filter(([major]) => !driver || major <= driver[0]);
  const [newest] = versions;
  if (!newest) {
    throw new KernelError(
      "DRIVER_ERROR",
      `This driver, for CUDA ${driver?.join(".")}, is too old to compile for. Upgrade it.`,
    );
  }
  const installed = versions.flatMap((version) => installedNvrtcs(version, () => pinnedNvrtc(newest)));
  return installed.find((nvrtc) => !nvrtc.withHeaders) ?? installed[0] ?? pinnedNvrtc(newest);
}

export function runNvrtc(request: NvrtcRequest): Promise<NvrtcResult> {
  return moduleBinding()
    .runNvrtc(request)
    .catch((cause: unknown) => {
      throw new KernelError("NO_TOOLCHAIN", `NVRTC could not be run: ${messageOf(cause)}`, { cause });
    });
}
