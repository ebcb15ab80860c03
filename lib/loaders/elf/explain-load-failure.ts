import { KernelError } from "../../base/errors.js";
import { missingLibraryIn, missingSymbolIn } from "./loader-text.js";
import { type Elf, readElf } from "./read-elf.js";
import { newestVersion } from "./symbol-versions.js";

const NEWER_CXX_RUNTIME = "Install a newer libstdc++, or use a build made with an older compiler.";

/** What each family of symbol versions is called, and what to do when it is too old. */
const FAMILIES: Readonly<Record<string, readonly [name: string, fix: string]>> = {
  GLIBC: ["glibc", "Use a newer Linux release or container image, or a build made for this glibc."],
  GLIBCXX: ["libstdc++ GLIBCXX", NEWER_CXX_RUNTIME],
  CXXABI: ["libstdc++ CXXABI", NEWER_CXX_RUNTIME],
};

function explainVersion(path: string, elf: Elf, loaderText: string): string | undefined {
  const [, provider, version, requester] =
    /([^\s:][^:]*): version `([^']+)' not found \(required by (.+)\)/.exec(loaderText) ?? [];
  if (!provider || !version || !requester) return undefined;
  const subject = requester === path ? "it" : `its dependency ${requester}`;
  const family = version.replace(/_.*/, "");
  const [name, fix] = FAMILIES[family] ?? [family, "Install a newer release of that library."];

  // The loader stops at the first version that it misses, which need not be the highest.
  const asked = requester === path ? [...elf.neededVersions.values()].flat() : [];
  const needed = newestVersion([version, ...asked], family);
  const present = presentVersion(provider, family);
  if (!needed || !present || needed === present)
    return `${subject} needs ${version}, which ${provider} lacks. ${fix}`;
  return `${subject} needs ${name} ${needed}, and this machine has ${present} (${provider}). ${fix}`;
}

function presentVersion(library: string, family: string): string | undefined {
  try {
    return newestVersion(readElf(library).definedVersions, family);
  } catch {
    // The failure being explained matters more than this one.
    return undefined;
  }
}

function explainLibrary(elf: Elf, loaderText: string): string | undefined {
  const library = missingLibraryIn(loaderText);
  if (!library || library.includes("/")) return undefined;
  const subject = elf.needed.includes(library) ? "it" : "one of its dependencies";
  const fix = library.startsWith("libcuda.so")
    ? "It is part of the NVIDIA driver: install that, or start the container with GPU access."
    : "Install it, or add its folder to LD_LIBRARY_PATH.";
  return `${subject} needs the library ${library}, which was not found. ${fix}`;
}

function explainSymbol(elf: Elf, loaderText: string): string | undefined {
  const symbol = missingSymbolIn(loaderText);
  if (!symbol) return undefined;
  const imported = elf.imports.find(({ name }) => name === symbol);
  const subject = imported ? "it" : "one of its dependencies";
  const source = imported?.library ? `${imported.library} lacks` : "none of its libraries provides";
  return (
    `${subject} needs the symbol ${symbol}, which ${source}. ` +
    "It was built against other library versions than the ones here; use a build that matches them."
  );
}

function explainMachine(elf: Elf): string | undefined {
  // The loader reports a library for another processor as a file that does not exist.
  if (elf.machine === process.arch) return undefined;
  return `it was built for ${elf.machine}, and this machine is ${process.arch}. Use a build for ${process.arch}.`;
}

/** Turns the text of `dlerror` into an error that says what is missing and how to get it. */
export function explainLoadFailure(path: string, elf: Elf, dlerrorText: string): KernelError {
  const reason =
    explainMachine(elf) ??
    explainVersion(path, elf, dlerrorText) ??
    explainLibrary(elf, dlerrorText) ??
    explainSymbol(elf, dlerrorText);
  const detail = reason ? `${reason}\nThe loader said: ${dlerrorText}` : dlerrorText;
  return new KernelError("LOAD_FAILED", `Cannot load ${path}: ${detail}`);
}
