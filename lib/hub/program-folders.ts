// Finds the folders of the running program, however the program was started.
import { realpathSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, isAbsolute, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { packageRoot } from "../base/declaration.js";

const MAX_STACK_FRAMES = 100;

const OWN_FOLDERS = ["dist", "lib"].map((name) => packageRoot + sep + name + sep);

const isOurs = (path: string) => OWN_FOLDERS.some((folder) => path.startsWith(folder));
export const isInstalled = (path: string) => path.split(sep).includes("node_modules");

/** A path and the folders above it, nearest first. */
export function* ancestors(path: string): Generator<string> {
  yield path;
  if (dirname(path) !== path) yield* ancestors(dirname(path));
}

/** The folders above a script. For an installed package's script, only the folders of that package. */
function* foldersAbove(script: string): Generator<string> {
  if (isOurs(script)) return;
  for (const folder of ancestors(dirname(script))) {
    if (basename(folder) === "node_modules") return;
    yield folder;
  }
}

/** The entry script of this thread: the real file, and then the path as it was given, which may be a link. */
export function entryScripts(): string[] {
  const given = process.argv[1];
  // With --eval or --print, argv[1] is the program's own first argument.
  const isEval = process.execArgv.some((flag) => /^(-e|-p|-pe|--eval|--print)(=|$)/.test(flag));
  if (!given || !isAbsolute(given) || isEval) return [];
  try {
    // `given` may be a folder, or lack its extension. Node then finds the script as `require` would, which is slower.
    const isFile = statSync(given, { throwIfNoEntry: false })?.isFile();
    return [isFile ? realpathSync.native(given) : createRequire(import.meta.url).resolve(given), given];
  } catch {
    return [given];
  }
}

/** The files of the functions on the call stack, awaiting ones included, outermost first. */
function callingFiles(): string[] {
  const setStackOptions = (stackTraceLimit: unknown, prepareStackTrace: unknown) => {
    // Unlike an assignment, Reflect.set does not throw under --frozen-intrinsics.
    for (const [key, value] of Object.entries({ stackTraceLimit, prepareStackTrace }))
      Reflect.set(Error, key, value);
  };
  const saved = [Error.stackTraceLimit, Reflect.get(Error, "prepareStackTrace")] as const;
  setStackOptions(MAX_STACK_FRAMES, (_: Error, sites: NodeJS.CallSite[]) => sites);
  const sites: unknown = new Error().stack;
  setStackOptions(...saved);
  return (Array.isArray(sites) ? (sites as NodeJS.CallSite[]) : [])
    .map((site) => site.getFileName() ?? "")
    .map((name) => (name.startsWith("file:") ? fileURLToPath(name) : name))
    .filter((path) => isAbsolute(path))
    .reverse();
}

/** The folders of the program's own source files and those above them. Call it while its code is on the stack. */
export function* sourceFolders(): Generator<string> {
  for (const script of entryScripts()) yield* foldersAbove(script);
  // Under a process manager, a test runner or --eval, the entry script is not the program's.
  for (const file of new Set(callingFiles())) if (!isInstalled(file)) yield* foldersAbove(file);
}

/** The folders above this package, if it is installed. They serve where a framework leaves no file on the stack. */
export function* installingFolders(): Generator<string> {
  if (isInstalled(packageRoot)) yield* ancestors(dirname(packageRoot));
}
