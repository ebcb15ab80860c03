import {
  explainLoadFailure,
  missingLibraryIn,
  missingSymbolIn,
  type Elf,
  type ElfImport,
} from "../elf/index.js";
import type { KernelError } from "../../base/errors.js";
import { absenceOf, nvidiaLibraryOf, untilLibraryIsOpen } from "./libtorch/nvidia-libraries.js";
import { torchNative } from "./native.js";

/** A function that throws when a kernel calls it. `reason` completes "The kernel called NAME, …". */
export function failingFunction(name: string, reason: string): bigint {
  return torchNative().torchFailingFunction(`The kernel called ${name}, ${reason}`);
}

/**
 * The libraries and functions that a binary needs and the process lacks. The binary is loaded without them, so
 * that only the ops that reach one fail. Only the loader knows what it can find, and it names one gap at a time.
 */
export class MissingImports {
  readonly libraries = new Set<string>();
  /** The function to bind each missing import to. */
  readonly functions = new Map<string, bigint>();
  #firstLibraryFailure?: string;

  constructor(
    private readonly path: string,
    private readonly elf: Elf,
  ) {}

  /** Takes note of the gap that a failed load names. False if loading again would fail in the same way. */
  learnFrom(loaderText: string): boolean {
    const library = missingLibraryIn(loaderText);
    if (library && this.elf.needed.includes(library) && !this.libraries.has(library)) {
      this.libraries.add(library);
      this.#firstLibraryFailure ??= loaderText;
      // Each import that names this library is missing too, which saves a load for each.
      for (const each of this.elf.imports) if (each.library === library && !each.weak) this.#replace(each);
      return true;
    }
    const symbol = loaderText.startsWith(`${this.path}: `) && missingSymbolIn(loaderText);
    const imported = this.elf.imports.find(({ name }) => name === symbol);
    return imported !== undefined && this.#replace(imported);
  }

  /** The error for a load that failed for good. If a symbol is missing, a missing library is the likely cause. */
  explain(loaderText: string): KernelError {
    const cause = missingSymbolIn(loaderText) && this.#firstLibraryFailure;
    return explainLoadFailure(this.path, this.elf, cause || loaderText);
  }

  #replace({ name, library, isData }: ElfImport): boolean {
    // Reading a variable calls nothing that could report the failure.
    if (isData || this.functions.has(name)) return false;
    const failing = failingFunction(name, this.#reasonFor(name, library));
    this.functions.set(name, untilLibraryIsOpen(name, failing));
    return true;
  }

  #reasonFor(name: string, library: string | undefined): string {
    const nvidia = nvidiaLibraryOf(name);
    if (nvidia && (!library || this.libraries.has(library))) return `which is part of ${absenceOf(nvidia)}`;
    const absent = [...this.libraries].filter((each) => !library || each === library);
    if (absent.length > 0) {
      return (
        `which is missing. It needs ${absent.join(", ")}, which the loader did not find. Install that, or add ` +
        "its folder to LD_LIBRARY_PATH."
      );
    }
    if (library) return `which this machine's ${library} lacks. The kernel was built for a newer one.`;
    return "which none of its libraries provides.";
  }
}
