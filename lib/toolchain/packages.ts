import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, statSync } from "node:fs";
import { mkdir, mkdtemp, readdir, rename, rm, symlink } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { promisify } from "node:util";
import { KernelError, messageOf } from "../base/errors.js";
import { requireHomeFolder } from "../base/home.js";
import { hostPlatform, toolchain, type PackageSet, type Platform } from "../base/declaration.js";

export interface FetchOptions {
  /** The platform whose packages are wanted; this machine's by default. */
  readonly platform?: string;
  /** Receives a line of text when a download starts. */
  readonly onProgress?: (message: string) => void;
  readonly signal?: AbortSignal;
}

/** Where fetched tools are kept, for all projects of this user. */
export function toolchainDirectory(): string {
  const { NODE_KERNELS_TOOLCHAIN_DIR: chosen, XDG_CACHE_HOME: caches } = process.env;
  if (chosen) return resolve(chosen);
  const parent = caches || join(requireHomeFolder("NODE_KERNELS_TOOLCHAIN_DIR"), ".cache");
  return resolve(parent, "node-kernels", "toolchain");
}

export function declared<T>(what: string, table: Readonly<Record<string, T>>, name: string): T {
  const entry = Object.hasOwn(table, name) ? table[name] : undefined;
  if (entry) return entry;
  const known = Object.keys(table).join(", ");
  throw new KernelError("NO_TOOLCHAIN", `There is no ${what} "${name}". Choose one of: ${known}.`);
}

/** The folder of a package set of `toolchain.json`. It exists only once the set is complete. */
export function packagesDirectory(name: string, platform = hostPlatform): string {
  const pins = JSON.stringify(declared("pinned package set", toolchain.packages, name));
  const digest = createHash("sha256").update(pins).digest("hex").slice(0, 8);
  return join(toolchainDirectory(), `${name}-${platform}-${digest}`);
}

function installCommand(set: PackageSet, platform: Platform, folder: string): [string, ...string[]] {
  if (set.conda) {
    const flags = ["--yes", "--override-channels", "--channel", "conda-forge"];
    return ["micromamba", "create", ...flags, "--platform", platform.conda, "--prefix", folder, ...set.conda];
  }
  // Explicit wheel tags select the same files whichever Python runs pip, and allow cross-platform downloads.
  const glibcs = Array.from({ length: toolchain.glibc[1] - 16 }, (_, index) => `_2_${17 + index}`);
  const tags = ["2014", ...glibcs].map((glibc) => `--platform=manylinux${glibc}_${platform.cpu}`);
  const flags = ["--quiet", "--no-deps", "--no-compile", "--no-user", "--only-binary=:all:"];
  const target = ["--python-version=3.12", ...tags, "--target", folder];
  return ["python3", "-m", "pip", "install", ...flags, ...target, ...(set.pip ?? [])];
}

const DAY = 24 * 60 * 60 * 1000;

/** Deletes what killed installs of this set left behind. A younger folder may still be in use. */
async function removeAbandoned(folder: string): Promise<void> {
  for (const name of await readdir(dirname(folder))) {
    const path = join(dirname(folder), name);
    const status = path.startsWith(`${folder}.partial-`) && statSync(path, { throwIfNoEntry: false });
    if (status && Date.now() - status.mtimeMs > DAY) await rm(path, { recursive: true, force: true });
  }
}

/** Installs a package set of `toolchain.json` unless it is there already, and gives its folder. */
export async function ensurePackages(name: string, options: FetchOptions = {}): Promise<string> {
  const { platform = hostPlatform, signal } = options;
  const folder = packagesDirectory(name, platform);
  if (existsSync(folder)) return folder;

  const set = declared("pinned package set", toolchain.packages, name);
  const target = declared("supported platform", toolchain.platforms, platform);
  const pins = (set.conda ?? set.pip ?? []).join(" ");
  options.onProgress?.(`Fetching ${pins}`);
  let scratch: string | undefined;
  try {
    // The finished folder is renamed into place, so concurrent or killed installs need no lock.
    await mkdir(dirname(folder), { recursive: true });
    await removeAbandoned(folder);
    scratch = await mkdtemp(`${folder}.partial-`);
    const staged = join(scratch, "files");
    const [program, ...args] = installCommand(set, target, staged);
    await promisify(execFile)(program, args, { cwd: scratch, signal, maxBuffer: Infinity });
    for (const [link, to] of Object.entries(set.links ?? {})) await symlink(to, join(staged, link));
    for (const file of set.remove ?? []) await rm(join(staged, file), { force: true });
    await rename(staged, folder);
  } catch (cause) {
    if (existsSync(folder)) return folder;
    if (signal?.aborted) throw new KernelError("ABORTED", `Fetching ${pins} was aborted.`, { cause });
    const client = set.conda ? "micromamba" : "python3 with pip";
    const detail = (cause as { stderr?: string }).stderr?.trim() || messageOf(cause);
    throw new KernelError(
      "NO_TOOLCHAIN",
      `Could not fetch ${pins} into ${folder}. That needs ${client} on PATH, access to its packages and a ` +
        `writable folder (NODE_KERNELS_TOOLCHAIN_DIR chooses another).\n${detail}`,
      { cause },
    );
  } finally {
    if (scratch) await rm(scratch, { recursive: true, force: true });
  }
  return folder;
}
