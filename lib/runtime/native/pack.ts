/**
 * A pack is the device code of the built-in kernels for one architecture and CUDA version, which every platform
 * shares. It is a folder of Brotli-compressed modules, each a cubin or PTX, and an index of their kernels.
 */
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { KernelError, messageOf } from "../../base/errors.js";
import { REINSTALL } from "./prebuilds.js";

export const PACK_INDEX = "pack.json";

export interface PackModule {
  /** Relative to the pack's folder. */
  readonly file: string;
  /** The checksum of the compressed file. */
  readonly crc32: number;
  /** The symbols of its kernels. */
  readonly kernels: readonly string[];
}

/** The contents of `pack.json`. */
export interface PackIndex {
  readonly name: string;
  /** A hash of the sources in `cuda/`. Host code and device code work together only if their hashes match. */
  readonly sources: string;
  readonly modules: readonly PackModule[];
}

/** Runs `step`, and reports any failure of it as a fault of this file. */
export function blamingFile<T>(path: string, step: () => T): T {
  try {
    return step();
  } catch (cause) {
    // The driver's other errors, such as a lack of memory, say nothing about the file.
    if (cause instanceof KernelError && cause.code !== "LOAD_FAILED") throw cause;
    const isMissing = (cause as NodeJS.ErrnoException).code === "ENOENT";
    const fault = isMissing ? "is missing." : `cannot be used: ${messageOf(cause)}`;
    throw new KernelError(isMissing ? "NO_PREBUILD" : "LOAD_FAILED", `${path} ${fault}\n${REINSTALL}`, {
      cause,
    });
  }
}

export class Pack {
  readonly #modules: ReadonlyMap<string, PackModule>;

  /** Reads the index, and throws unless it is that of the pack `name`, built from these `sources`. */
  constructor(
    readonly folder: string,
    expected: Omit<PackIndex, "modules">,
  ) {
    this.#modules = blamingFile(join(folder, PACK_INDEX), () => {
      const { name, sources, modules } = JSON.parse(
        readFileSync(join(folder, PACK_INDEX), "utf8"),
      ) as PackIndex;
      if (name !== expected.name) throw new Error(`it describes the pack ${name}, not ${expected.name}.`);
      if (sources !== expected.sources) throw new Error("it was built from other sources than the addon.");
      return new Map(modules.flatMap((module) => module.kernels.map((symbol) => [symbol, module])));
    });
  }

  get symbols(): string[] {
    return [...this.#modules.keys()];
  }

  /** The module that holds a kernel. */
  moduleOf(symbol: string): PackModule {
    return blamingFile(join(this.folder, PACK_INDEX), () => {
      const module = this.#modules.get(symbol);
      if (typeof module?.file !== "string") throw new Error(`it lists no kernel ${symbol}.`);
      return module;
    });
  }

  /** A module's cubin, or its PTX with a closing NUL. The driver trusts these bytes, so they are checked first. */
  read({ file, crc32 }: PackModule): Buffer {
    // Loaded here, so that a program which launches no built-in kernel does not pay for it.
    const zlib = createRequire(import.meta.url)("node:zlib") as typeof import("node:zlib");
    const path = join(this.folder, file);
    return blamingFile(path, () => {
      const compressed = readFileSync(path);
      if (zlib.crc32(compressed) !== crc32)
        throw new Error(`it is damaged, or not the file that ${PACK_INDEX} lists.`);
      return zlib.brotliDecompressSync(compressed, { chunkSize: 1 << 20 });
    });
  }
}
