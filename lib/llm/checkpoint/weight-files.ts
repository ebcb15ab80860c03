/** Which safetensors files hold a model's weights, in a folder or in a repo on the Hub. */
import * as v from "valibot";
import { KernelError } from "../../base/errors.js";
import { isSafePath } from "../../hub/cache-layout.js";
import { FILES, hasFile, readJson } from "./files.js";

const SINGLE_FILE = "model.safetensors";

const IndexSchema = v.object({
  weight_map: v.record(
    v.string(),
    v.pipe(v.string(), v.check(isSafePath, "Expected a path inside the folder")),
  ),
});

/** The file that `transformers` starts from: the one that the config names, else the single file, else the shard index. */
function entryOf(source: string, named: string | undefined, exists: (name: string) => boolean): string {
  const entry = named ?? [SINGLE_FILE, FILES.index].find(exists) ?? SINGLE_FILE;
  if (exists(entry)) return entry;
  throw new KernelError(
    "NOT_FOUND",
    `${source} has no ${entry}. The weights must be in the safetensors format.`,
  );
}

const isIndex = (entry: string) => entry.endsWith(".json");

async function filesFrom(folder: string, entry: string): Promise<string[]> {
  const index = isIndex(entry) && (await readJson(folder, entry, IndexSchema));
  return index ? [...new Set(Object.values(index.weight_map))].sort() : [entry];
}

/** Relative to the folder. Where two have the same tensor, the later one wins. `named` is the config's choice. */
export async function weightFiles(folder: string, named?: string): Promise<string[]> {
  return filesFrom(
    folder,
    entryOf(folder, named, (name) => hasFile(folder, name)),
  );
}

/** The same, as part of a download's plan: it fetches any shard index, and gives the files that are still to fetch. */
export async function* planWeightFiles(
  repo: string,
  { folder, paths }: { folder: string; paths: readonly string[] },
  named?: string,
): AsyncGenerator<string[], string[]> {
  const entry = entryOf(repo, named, (name) => paths.includes(name));
  if (isIndex(entry)) yield [entry];
  return filesFrom(folder, entry);
}
