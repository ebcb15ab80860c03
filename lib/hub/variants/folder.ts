import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { KernelError, messageOf } from "../../base/errors.js";
import type { VariantSet } from "./choose.js";
import { type KernelMetadata, METADATA_FILE, parseMetadata } from "./metadata.js";

/** Variants on disk: each is the folder `join(directory, name)`. */
export interface VariantFolder extends VariantSet {
  readonly directory: string;
}

export async function readMetadata(variantDirectory: string): Promise<KernelMetadata> {
  const path = join(variantDirectory, METADATA_FILE);
  const bytes = await readFile(path).catch((cause: unknown) => {
    throw new KernelError("INVALID_FILE", `${path} cannot be read: ${messageOf(cause)}`, { cause });
  });
  return parseMetadata(bytes, path);
}

const isVariant = (directory: string) => existsSync(join(directory, METADATA_FILE));

function variantFolder(directory: string, names: string[]): VariantFolder {
  return { directory, names, metadata: (name) => readMetadata(join(directory, name)) };
}

/** Finds the variants of a project (in `result/`, else `build/`), of a build folder, or a lone variant. */
export async function findVariants(path: string): Promise<VariantFolder> {
  const root = resolve(path);
  for (const directory of [join(root, "result"), join(root, "build"), root]) {
    const entries = await readdir(directory).catch(() => []);
    const names = entries.filter((name) => !name.startsWith(".") && isVariant(join(directory, name)));
    if (names.length > 0) return variantFolder(directory, names.sort());
  }
  if (isVariant(root)) return variantFolder(dirname(root), [basename(root)]);
  throw new KernelError(
    "NOT_FOUND",
    existsSync(root)
      ? `${root} holds no built kernel: no folder of it, of result/ or of build/ has a ${METADATA_FILE}. ` +
          "Run `node-kernels build` first."
      : `${root} does not exist.`,
  );
}
