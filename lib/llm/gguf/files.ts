/** How GGUF files are named: shards, side files, and the tag that picks one of a repo's quantisations. */
import { statSync } from "node:fs";
import { KernelError } from "../../base/errors.js";

const SHARD = /-\d{5}-of-(\d{5})(\.gguf)$/i;
/** Vision encoders, importance matrices and drafters, which lie beside a model's own files. */
const SIDE_FILE = /(mmproj|imatrix)[^/]*$|(^|\/)(mtp|dflash|eagle3|dspark)-[^/]*$|(^|\/)\._[^/]*$/i;
const DEFAULT_TAGS = ["Q4_K_M", "Q8_0"];

export const hasGgufName = (path: string): boolean => /\.gguf$/i.test(path);

export const isFile = (path: string): boolean => !!statSync(path, { throwIfNoEntry: false })?.isFile();

/** All the files of the model that `path` is a part of, in order. */
export function shardsOf(path: string): string[] {
  const count = Number(SHARD.exec(path)?.[1]);
  if (!count) return [path];
  const digits = (index: number) => String(index + 1).padStart(5, "0");
  return Array.from({ length: count }, (_, index) => path.replace(SHARD, `-${digits(index)}-of-$1$2`));
}

/** The first file of each model among `paths`. */
export function modelsAmong(paths: readonly string[]): string[] {
  const files = paths.filter((path) => hasGgufName(path) && !SIDE_FILE.test(path));
  return [...new Set(files.map((path) => path.replace(SHARD, "-00001-of-$1$2")))].sort();
}

function hasTag(path: string, tag: string): boolean {
  const words = (text: string) => `/${text.toUpperCase().replace(/[-.]/g, "/")}/`;
  return words(path).includes(words(tag));
}

const tagOf = (path: string) =>
  /(UD-)?[^-./]*$/i.exec(path.replace(SHARD, "$2").slice(0, -".gguf".length))![0];

/** The first file of the repo's model that has `tag` as whole words of its path, in any case. */
export function chooseModel(repo: string, paths: readonly string[], tag: string | undefined): string {
  const models = modelsAmong(paths);
  if (models.length === 0)
    throw new KernelError(
      "NOT_FOUND",
      `${repo} has no GGUF model. For its safetensors, leave out ":${tag}".`,
    );
  if (tag === undefined && models.length === 1) return models[0]!;
  for (const wanted of tag === undefined ? DEFAULT_TAGS : [tag]) {
    const matches = models.filter((path) => hasTag(path, wanted));
    // Q4_K_M is also a word of UD-Q4_K_M.
    const match = matches.find((path) => tagOf(path).toUpperCase() === wanted.toUpperCase()) ?? matches[0];
    if (match) return match;
  }
  const tags = [...new Set(models.map(tagOf))];
  throw new KernelError(
    "NOT_FOUND",
    `${repo} has no GGUF file tagged ${tag ?? DEFAULT_TAGS.join(" or ")}. It has ${tags.join(", ")}. ` +
      `Name one, as in "${repo}:${tags[0]}".`,
  );
}
