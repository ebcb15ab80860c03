import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { KernelError, messageOf } from "../errors.js";
import { toolchain } from "../toolchain/declaration.js";
import { ensurePackages, type FetchOptions, packagesDirectory } from "../toolchain/packages.js";
import { compareVersions, type Version } from "../variants/host.js";
import { moduleBinding, type NvrtcRequest, type NvrtcResult } from "./module-binding.js";

/** A copy of NVRTC, which need not be on this machine yet. */
export interface Nvrtc {
  /** Differs between copies that could compile differently. */
  readonly identity: string;
  /** What every compilation needs, such as where CUDA's headers are. */
  readonly flags: readonly string[];
  /** Fetches it if need be, and gives its libraries in the order to open them. */
  libraries(options: FetchOptions): Promise<string[]>;
}

/** The folders of each pinned set, by CUDA's major version. The first holds the library. */
const PINNED_FOLDERS: Record<number, readonly [string, ...string[]]> = {
  13: ["nvidia/cu13"],
  12: ["nvidia/cuda_nvrtc", "nvidia/cuda_runtime", "nvidia/cuda_cccl"],
};

/** From this version on, NVRTC starts the driver in order to keep a second cache there, unless told not to. */
const FIRST_WITH_CACHE: Version = [12, 9];

function flagsFor(version: Version, roots: readonly string[]): string[] {
  const folders = roots.flatMap((root) => [join(root, "include"), join(root, "include", "cccl")]);
  const flags = folders.map((folder) => `--include-path=${folder}`);
  return compareVersions(version, FIRST_WITH_CACHE) < 0 ? flags : [...flags, "--no-cache"];
}

/** NVRTC looks for its built-ins by name alone, so they must be open before it runs. */
function librariesIn(folder: string, major: number): { paths: string[]; minor: number } | undefined {
  const nvrtc = join(folder, `libnvrtc.so.${major}`);
  const pattern = new RegExp(`^libnvrtc-builtins\\.so\\.${major}\\.(\\d+)$`);
  const builtins =
    existsSync(nvrtc) &&
    readdirSync(folder)
      .map((name) => pattern.exec(name))
      .find(Boolean);
  return builtins ? { paths: [join(folder, builtins[0]), nvrtc], minor: Number(builtins[1]) } : undefined;
}

function installedNvrtc(oldest: Version): Nvrtc | undefined {
  for (const root of [process.env.CUDA_HOME, "/usr/local/cuda"]) {
    const found =
      root && (librariesIn(join(root, "lib64"), oldest[0]) ?? librariesIn(join(root, "lib"), oldest[0]));
    if (!found || found.minor < oldest[1]) continue;
    const identity = found.paths.map((path) => `${path} ${statSync(path).size}`).join();
    return {
      identity,
      flags: flagsFor([oldest[0], found.minor], [root]),
      libraries: () => Promise.resolve(found.paths),
    };
  }
  return undefined;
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
      const found = librariesIn(join(folders[0] ?? root, "lib"), major);
      if (found) return found.paths;
      throw new KernelError(
        "NO_TOOLCHAIN",
        `${root} holds no NVRTC. Delete it, and it will be fetched again.`,
      );
    },
  };
}

/** The toolkit's NVRTC, or else the pinned one, of the newest major version whose code the driver runs. */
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
  return versions.map(installedNvrtc).find(Boolean) ?? pinnedNvrtc(newest);
}

export function runNvrtc(request: NvrtcRequest): Promise<NvrtcResult> {
  return moduleBinding()
    .runNvrtc(request)
    .catch((cause: unknown) => {
      throw new KernelError("NO_TOOLCHAIN", `NVRTC could not be run: ${messageOf(cause)}`, { cause });
    });
}
