// Turns the modules that nvcc has compiled into the packs that lib/runtime/native/pack.ts reads.
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { brotliCompress, constants, crc32 } from "node:zlib";
import { parseFlavour } from "../../lib/runtime/native/flavours.js";
import { PACK_INDEX, type PackIndex, type PackModule } from "../../lib/runtime/native/pack.js";
import { packRoot } from "../../lib/runtime/native/prebuilds.js";
import { packageRoot } from "../../lib/base/declaration.js";
import { SHARED_HEADERS } from "./shared-header.js";

const sourceRoot = join(packageRoot, "cuda");

function sourcesMatching(pattern: RegExp): string[] {
  return readdirSync(sourceRoot, { recursive: true, encoding: "utf8" })
    .filter((path) => pattern.test(path))
    .sort();
}

/** A hash of the built-in kernels' sources. The addon and each pack record it, and must agree. */
export function kernelSourcesHash(): string {
  const hash = createHash("sha256").update(SHARED_HEADERS["kernel_constants.h"]);
  for (const path of sourcesMatching(/\.(cu|cuh|cc|h)$/)) {
    hash.update(`${path}\0`).update(readFileSync(join(sourceRoot, path)));
  }
  return hash.digest("hex").slice(0, 16);
}

/** The kernels of a module: PTX declares each as an entry, and a cubin gives each a section. */
function kernelsIn(image: Buffer): string[] {
  const matches = image.toString("latin1").matchAll(/(?:\.entry |\0\.text\.)(nk_\w+)/g);
  return [...new Set(Array.from(matches, ([, symbol]) => symbol!))].sort();
}

/** Replaces a pack in `prebuilds/device` with the modules of a build tree. `quality` is Brotli's, up to 11. */
export async function writePack(tree: string, name: string, quality: number): Promise<void> {
  const { ptx } = parseFlavour(name)!;
  const folder = join(packRoot(), name);
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });

  async function writeModule(source: string): Promise<PackModule[]> {
    const stem = source.replace(/\.cu$/, "");
    const image = readFileSync(join(tree, "modules", name, `${stem}.module`));
    const kernels = kernelsIn(image);
    // A file of Hopper kernels is empty for other architectures.
    if (kernels.length === 0) return [];
    const params = { [constants.BROTLI_PARAM_QUALITY]: quality, [constants.BROTLI_PARAM_LGWIN]: 24 };
    const compressed = await promisify(brotliCompress)(ptx ? `${image.toString()}\0` : image, { params });
    const file = `${stem.replaceAll("/", "-")}.${ptx ? "ptx" : "cubin"}.br`;
    writeFileSync(join(folder, file), compressed);
    return [{ file, crc32: crc32(compressed), kernels }];
  }

  const modules = (await Promise.all(sourcesMatching(/\.cu$/).map(writeModule))).flat();
  const index: PackIndex = { name, sources: kernelSourcesHash(), modules };
  writeFileSync(join(folder, PACK_INDEX), `${JSON.stringify(index)}\n`);
}
