import { existsSync, readdirSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, delimiter, dirname, join, resolve } from "node:path";
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { homeFolder } from "../../base/home.js";
import type { Version } from "../../base/version.js";
import type { Host } from "../../hub/variants/host.js";

type Libtorch = NonNullable<Host["libtorch"]>;

function readText(path: string): string {
  return existsSync(path) ? readFileSync(path, "utf8") : "";
}

function versionIn(text: string, pattern: RegExp): Version | undefined {
  const match = pattern.exec(text);
  return match ? [Number(match[1]), Number(match[2])] : undefined;
}

/** `root` is the `torch` package or the unpacked archive. Its files are read as text; nothing is run. */
function inspect(root: string): Libtorch | undefined {
  if (!existsSync(join(root, "lib", "libtorch_cpu.so"))) return undefined;
  const python = readText(join(root, "version.py"));
  const archive = readText(join(root, "build-version"));
  const version = versionIn(python, /^__version__.*?(\d+)\.(\d+)/m) ?? versionIn(archive, /(\d+)\.(\d+)/);
  if (!version) return undefined;
  return {
    folder: realpathSync(join(root, "lib")),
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
    const found = inspect(root);
    if (found) return found;
  }
  return undefined;
}

/** The libtorch named by `option` or `NODE_KERNELS_LIBTORCH`, else the active Python environment's. */
export function findLibtorch(option?: string): Libtorch | undefined {
  const chosen = option ?? (process.env.NODE_KERNELS_LIBTORCH || undefined);
  if (chosen === undefined) return firstAmong(activePythonRoots());

  if (typeof chosen !== "string") throw invalidArgument("libtorch", "the path of a folder", chosen);
  const path = resolve(chosen);
  const parent = basename(path) === "lib" ? [dirname(path)] : [];
  const found = firstAmong([path, ...parent, join(path, "torch"), ...packageRoots(path)]);
  if (found) return found;
  throw new KernelError(
    "INVALID_ARGUMENT",
    `${option === undefined ? "NODE_KERNELS_LIBTORCH" : "The libtorch option"} is "${chosen}", which holds no ` +
      "libtorch. Name a Python environment that has torch, its torch folder, or an unpacked libtorch archive.",
  );
}
