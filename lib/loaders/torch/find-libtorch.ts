import { existsSync, readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, delimiter, dirname, join, resolve } from "node:path";
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { homeFolder } from "../../base/home.js";
import { compareVersions, type Version } from "../../base/version.js";
import type { Host, Libtorch } from "../../hub/variants/host.js";
import { fetchedLibtorchParts, pinnedLibtorches } from "../../toolchain/libtorch.js";
import { OLDEST_LIBTORCH } from "./versions.js";

function readText(path: string): string {
  return existsSync(path) ? readFileSync(path, "utf8") : "";
}

function versionIn(text: string, pattern: RegExp): Version | undefined {
  const match = pattern.exec(text);
  return match ? [Number(match[1]), Number(match[2])] : undefined;
}

/** conda's `torch/lib` holds links into the environment's `lib`, and the libraries find their dependencies only from there. */
function librariesOf(root: string): string {
  const target = dirname(realpathSync(join(root, "lib", "libtorch_cpu.so")));
  return existsSync(join(target, "..", "conda-meta")) ? target : realpathSync(join(root, "lib"));
}

/** `root` is the `torch` package or the unpacked archive. Its files are read as text; nothing is run. */
export function inspectLibtorch(root: string): Libtorch | undefined {
  if (!existsSync(join(root, "lib", "libtorch_cpu.so"))) return undefined;
  const python = readText(join(root, "version.py"));
  const archive = readText(join(root, "build-version"));
  const version = versionIn(python, /^__version__.*?(\d+)\.(\d+)/m) ?? versionIn(archive, /(\d+)\.(\d+)/);
  if (!version) return undefined;
  return {
    folder: librariesOf(root),
    version,
    cuda: versionIn(python, /^cuda\b.*?(\d+)\.(\d+)/m) ?? versionIn(archive, /\+cu(\d+)(\d)\b/),
    // Every Linux release has had it since 2.7.
    cxx11Abi: version[0] > 2 || version[1] >= 7,
  };
}

const minorOf = (pythonName: string) => parseInt(pythonName.slice("python3.".length));

/** Where pip puts `torch` under an installation prefix, for the newest Python first. */
function packageRoots(prefix: string, pythonName?: string): string[] {
  const lib = join(prefix, "lib");
  if (!existsSync(lib) || !statSync(lib).isDirectory()) return [];
  return readdirSync(lib)
    .filter((name) => (pythonName ? name === pythonName : /^python3\.\d+/.test(name)))
    .sort((left, right) => minorOf(right) - minorOf(left))
    .flatMap((name) => ["site-packages", "dist-packages"].map((site) => join(lib, name, site, "torch")));
}

/** The places that the active Python would import `torch` from. */
function activePythonRoots(): string[] {
  const { VIRTUAL_ENV, CONDA_PREFIX, PATH = "" } = process.env;
  const environment = VIRTUAL_ENV || CONDA_PREFIX;
  if (environment) return packageRoots(environment);

  const python = PATH.split(delimiter)
    .map((folder) => resolve(folder, "python3"))
    .find((path) => existsSync(path));
  if (!python) return [];
  const prefix = dirname(dirname(python));
  if (existsSync(join(prefix, "pyvenv.cfg"))) return packageRoots(prefix);
  const name = /^python3\.\d+/.exec(basename(realpathSync(python)))?.[0];
  // A system Python in /usr has pip's packages in /usr/local.
  const home = homeFolder();
  return [...(home ? [join(home, ".local")] : []), join(prefix, "local"), prefix].flatMap((each) =>
    packageRoots(each, name),
  );
}

function firstAmong(roots: readonly string[]): Libtorch | undefined {
  for (const root of roots) {
    const found = inspectLibtorch(root);
    if (found) return found;
  }
  return undefined;
}

function libtorchAt(path: string): Libtorch | undefined {
  const parent = basename(path) === "lib" ? [dirname(path)] : [];
  return firstAmong([path, ...parent, join(path, "torch"), ...packageRoots(path)]);
}

/** The active Python's libtorch, and then any pinned one. A release that is already here saves a download. */
function anyLibtorch(): Pick<Host, "libtorch" | "pinnedLibtorches"> {
  const installed = firstAmong(activePythonRoots());
  const pinned = fetchedLibtorchParts().sort(([, a], [, b]) => b.length - a.length);
  return {
    libtorch: installed && compareVersions(installed.version, OLDEST_LIBTORCH) >= 0 ? installed : undefined,
    pinnedLibtorches: pinned.map(([{ version }]) => version),
  };
}

/** The libtorches that a kernel may run on. `option`, or else `NODE_KERNELS_LIBTORCH`, limits them to one or none. */
export function findLibtorches(option?: string): Pick<Host, "libtorch" | "pinnedLibtorches"> {
  const chosen = option ?? (process.env.NODE_KERNELS_LIBTORCH || undefined);
  if (chosen === undefined) return anyLibtorch();
  if (typeof chosen !== "string")
    throw invalidArgument("libtorch", 'a folder, a version such as "2.13", or "none"', chosen);

  const libtorch = libtorchAt(resolve(chosen));
  if (libtorch) return { libtorch };
  if (chosen === "none") return {};
  const versions = pinnedLibtorches().map(({ version }) => version);
  const pinned = versions.filter((version) => version.join(".") === chosen);
  if (pinned.length > 0) return { pinnedLibtorches: pinned };
  throw new KernelError(
    "INVALID_ARGUMENT",
    `${option === undefined ? "NODE_KERNELS_LIBTORCH" : "The libtorch option"} is "${chosen}", which holds no ` +
      "libtorch. Name a Python environment that has torch, its torch folder, an unpacked libtorch archive, " +
      `a version to fetch (${versions.map((version) => version.join(".")).join(", ")}), or "none".`,
  );
}
