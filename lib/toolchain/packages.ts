import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { cp, mkdir, mkdtemp, readdir, readFile, rm, symlink } from "node:fs/promises";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { withLock } from "../base/download-lock.js";
import { isSystemError, KernelError, messageOf } from "../base/errors.js";
import { renameOver } from "../base/files.js";
import { hostPlatform, packageRoot, platformsWith, toolchain, type PackageSet } from "../base/declaration.js";
import { toolchainDirectory } from "./directory.js";
import { libtorchSets } from "./libtorch.js";
import { type PinnedWheel, transferSize } from "./wheels/pin.js";

export { toolchainDirectory };

export interface FetchOptions {
  /** The platform whose packages are wanted; this machine's by default. */
  readonly platform?: string;
  /** Receives a line of text when a download starts. */
  readonly onProgress?: (message: string) => void;
  /** Receives the number of bytes that have arrived. Only wheels report it. */
  readonly onBytes?: (loaded: number, total: number) => void;
  readonly signal?: AbortSignal;
}

export function declared<T>(what: string, table: Readonly<Record<string, T>>, name: string): T {
  const entry = Object.hasOwn(table, name) ? table[name] : undefined;
  if (entry) return entry;
  const known = Object.keys(table).join(", ");
  throw new KernelError("NO_TOOLCHAIN", `There is no ${what} "${name}". Choose one of: ${known}.`);
}

/** Every package set that `toolchain.json` declares, by name. */
export const packageSets: Readonly<Record<string, PackageSet>> = { ...toolchain.packages, ...libtorchSets() };

/** The name of a set's folder, and its key in the lockfile. It changes whenever the set's declaration does. */
export function packagesKey(name: string, platform: string): string {
  const pins = JSON.stringify(declared("pinned package set", packageSets, name));
  return `${name}-${platform}-${createHash("sha256").update(pins).digest("hex").slice(0, 8)}`;
}

/** The folder of a package set of `toolchain.json`. It exists only once the set is complete. */
export function packagesDirectory(name: string, platform = hostPlatform): string {
  return join(toolchainDirectory(), packagesKey(name, platform));
}

/** Lists the wheels of each set with their hashes. `npm run pin` writes it. */
export const WHEELS_LOCKFILE = join(packageRoot, "toolchain-lock.json");

export function readWheelsLockfile(): Record<string, PinnedWheel[]> {
  return JSON.parse(readFileSync(WHEELS_LOCKFILE, "utf8")) as Record<string, PinnedWheel[]>;
}

function pinnedWheels(name: string, platform: string): PinnedWheel[] {
  const wheels = readWheelsLockfile()[packagesKey(name, platform)];
  if (wheels) return wheels;
  const message = `No wheels of ${name} are pinned for ${platform}. After a change to toolchain.json, run \`npm run pin\`.`;
  throw new KernelError("NO_TOOLCHAIN", message);
}

/** The bytes that fetching these sets of wheels transfers. */
export function downloadSize(names: readonly string[], platform = hostPlatform): number {
  return transferSize(names.flatMap((name) => pinnedWheels(name, platform)));
}

export const megabytes = (bytes: number) => `${Math.ceil(bytes / 1e6)} MB`;

/** Holds a set's downloads and staged files until it is complete, including those of attempts that were killed. */
const scratchOf = (folder: string) => `${folder}.partial`;
const discard = (path: string) => rm(path, { recursive: true, force: true });

/** Lets `fill` make the set's files, then renames them into place: a killed install leaves no half-filled set. */
async function stage(
  folder: string,
  set: PackageSet,
  fill: (staged: string) => Promise<unknown>,
): Promise<void> {
  await mkdir(scratchOf(folder), { recursive: true });
  const scratch = await mkdtemp(join(scratchOf(folder), "staged-"));
  try {
    const staged = join(scratch, "files");
    await fill(staged);
    for (const [link, to] of Object.entries(set.links ?? {})) await symlink(to, join(staged, link));
    for (const file of set.remove ?? []) await rm(join(staged, file), { force: true });
    await renameOver(staged, folder);
  } finally {
    await discard(scratch);
  }
}

/** conda leaves a package's licence in its own cache, and records where that is. */
async function keepLicenses(prefix: string): Promise<void> {
  const records = join(prefix, "conda-meta");
  for (const file of (await readdir(records)).filter((name) => name.endsWith(".json"))) {
    const record = JSON.parse(await readFile(join(records, file), "utf8")) as Record<string, string>;
    const licenses = join(record.extracted_package_dir!, "info", "licenses");
    if (existsSync(licenses)) await cp(licenses, join(prefix, "licenses", record.name!), { recursive: true });
  }
}

async function installConda(folder: string, set: PackageSet, subdir: string, options: FetchOptions) {
  const flags = ["--yes", "--override-channels", "--channel", "conda-forge", "--platform", subdir];
  options.onProgress?.(`Fetching ${set.conda!.join(" ")}`);
  await stage(folder, set, async (staged) => {
    await promisify(execFile)("micromamba", ["create", ...flags, "--prefix", staged, ...set.conda!], {
      cwd: dirname(staged),
      signal: options.signal,
      maxBuffer: Infinity,
    });
    if (set.licenses) await keepLicenses(staged);
  });
}

async function installWheels(folder: string, set: PackageSet, wheels: PinnedWheel[], options: FetchOptions) {
  // The HTTP stack and the zip reader are slow to load, and most runs fetch nothing.
  const [{ downloadWheels }, { unpackWheel }] = await Promise.all([
    import("./wheels/download.js"),
    import("./wheels/unpack.js"),
  ]);
  options.onProgress?.(`Fetching ${set.pip!.join(" ")} (${megabytes(transferSize(wheels))})`);
  const paths = await downloadWheels(wheels, scratchOf(folder), options);
  await stage(folder, set, async (staged) => {
    for (const [index, wheel] of wheels.entries())
      await unpackWheel(paths[index]!, wheel, staged, set.members, options.signal);
  });
}

function adviceFor(set: PackageSet, cause: unknown): string {
  const folder = "a writable folder with enough free space (NODE_KERNELS_TOOLCHAIN_DIR chooses another)";
  if (set.conda) return `That needs micromamba on PATH, access to its packages and ${folder}.`;
  return isSystemError(cause)
    ? `That needs ${folder}.`
    : "That needs access to PyPI, or to a mirror of it in PIP_INDEX_URL.";
}

/** Installs a package set of `toolchain.json` unless it is there already, and gives its folder. */
export async function ensurePackages(name: string, options: FetchOptions = {}): Promise<string> {
  const { platform = hostPlatform, signal } = options;
  const folder = packagesDirectory(name, platform);
  if (existsSync(folder)) return folder;

  const set = packageSets[name]!;
  const { conda } = declared("supported platform", toolchain.platforms, platform);
  const platforms = platformsWith(name, set);
  if (!platforms.includes(platform))
    throw new KernelError(
      "NO_TOOLCHAIN",
      `${name} can be had only for ${platforms.join(", ")}, not ${platform}.`,
    );
  const wheels = set.pip && pinnedWheels(name, platform);
  const install = async () => {
    if (existsSync(folder)) return;
    try {
      await (wheels
        ? installWheels(folder, set, wheels, options)
        : installConda(folder, set, conda, options));
    } catch (error) {
      // What has arrived is kept for the next attempt to resume from, unless the disk may be full.
      if (isSystemError(error)) await discard(scratchOf(folder));
      throw error;
    }
    await discard(scratchOf(folder));
  };
  try {
    await mkdir(dirname(folder), { recursive: true });
    await withLock(`${folder}.lock`, install, signal);
  } catch (cause) {
    if (existsSync(folder)) return folder;
    const pins = (set.conda ?? set.pip ?? []).join(" ");
    if (signal?.aborted) throw new KernelError("ABORTED", `Fetching ${pins} was aborted.`, { cause });
    const detail = (cause as { stderr?: string }).stderr?.trim() || messageOf(cause);
    const message = `Could not fetch ${pins} into ${folder}. ${adviceFor(set, cause)}\n${detail}`;
    throw new KernelError("NO_TOOLCHAIN", message, { cause });
  }
  return folder;
}
