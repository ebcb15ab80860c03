/** Finds a GGUF model on disk, or fetches its files alone from the Hub. */
import { existsSync, readdirSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { KernelError } from "../../base/errors.js";
import { replaceFile } from "../../base/files.js";
import { isRepoId } from "../../hub/cache-layout.js";
import type { Batch, FileStart, ModelSnapshot } from "../../hub/install-model.js";
import type { DownloadPlan } from "../../hub/model.js";
import type { LoadOptions } from "../spec/load-options.js";
import { chooseModel, hasGgufName, isFile, modelsAmong, shardsOf } from "./files.js";
import { requestHeader } from "./header.js";
import { inspectModel, openGguf, type GgufModel } from "./model.js";

export type { GgufModel };

/**
 * May throw, to save fetching the weights of a model that cannot run. Any rope factors in this config are 1, since
 * the true ones lie among the weights.
 */
export type BeforeDownload = (config: Record<string, unknown>, weightBytes: number) => Promise<unknown>;

/** Splits `owner/repo:TAG`. Undefined for anything but that and `owner/repo`. */
function onHub(source: string): { repo: string; tag: string | undefined } | undefined {
  const [, repo, tag] = /^([^:]*)(?::(.+))?$/.exec(source) ?? [];
  return isRepoId(repo) && (tag || !hasGgufName(repo)) && !existsSync(source) ? { repo, tag } : undefined;
}

/** Whether these files of a repo or folder hold a GGUF model, and no checkpoint of `transformers`. */
export function holdsOnlyGguf(paths: readonly string[]): boolean {
  const hasCheckpoint = paths.includes("config.json") && paths.some((path) => path.endsWith(".safetensors"));
  return !hasCheckpoint && modelsAmong(paths).length > 0;
}

/** Whether a model's source can only mean GGUF. A repo with no tag may hold either format. */
export function isGguf(source: string): boolean {
  if (existsSync(source)) return isFile(source) || holdsOnlyGguf(readdirSync(source));
  const target = onHub(source);
  return target ? target.tag !== undefined : hasGgufName(source);
}

/** The steps of a `DownloadPlan` that check the model's headers, fetch its files, and open it. */
export async function* ggufPlan(
  repo: string,
  tag: string | undefined,
  { folder, paths, isOffline }: ModelSnapshot,
  beforeDownload: BeforeDownload,
): AsyncGenerator<Batch, GgufModel, FileStart> {
  const shards = shardsOf(chooseModel(repo, paths, tag));
  if (!isOffline && !shards.every((shard) => existsSync(join(folder, shard)))) {
    const headers = [];
    for (const shard of shards) headers.push(yield* requestHeader(shard, `${shard} of ${repo}`));
    const { config, tensors } = await inspectModel(headers, ({ shape }) =>
      Promise.resolve(new Float32Array(shape[0]!).fill(1)),
    );
    const weightBytes = [...tensors.values()].reduce((sum, { bytes }) => sum + bytes, 0);
    await beforeDownload(config, weightBytes);
  }
  yield shards;
  return openGguf(join(folder, shards[0]!));
}

function onlyModelIn(folder: string): string {
  const models = modelsAmong(readdirSync(folder));
  if (models.length === 1) return join(folder, models[0]!);
  throw new KernelError(
    "INVALID_ARGUMENT",
    `${folder} holds ${models.length} GGUF models: ${models.join(", ")}. Give the path of one.`,
  );
}

/**
 * The steps of a `DownloadPlan` that give a path for `Tokenizer.read`. Unless the model is cached, only the start of its
 * file is fetched and kept, which is all that the tokenizer reads.
 */
export async function* ggufTokenizerPlan(
  repo: string,
  tag: string | undefined,
  { folder, derived, paths }: ModelSnapshot,
): AsyncGenerator<Batch, string, FileStart> {
  const file = chooseModel(repo, paths, tag);
  if (existsSync(join(folder, file))) {
    yield [file];
    return join(folder, file);
  }
  const path = join(derived, file);
  if (!existsSync(path)) {
    const { start } = yield* requestHeader(file, `${file} of ${repo}`);
    await replaceFile(path, (temporary) => writeFile(temporary, start));
    // The cache counts a commit as present only if its snapshot has a folder.
    await mkdir(folder, { recursive: true });
  }
  return path;
}

/** Calls `open` with the first file of a model on disk, or follows `plan` for a model on the Hub. */
async function locate<Found>(
  source: string,
  { revision, signal, onProgress }: LoadOptions,
  open: (path: string) => Found | Promise<Found>,
  plan: (
    repo: string,
    tag: string | undefined,
    snapshot: ModelSnapshot,
  ) => AsyncGenerator<Batch, Found, FileStart>,
): Promise<Found> {
  const target = onHub(source);
  if (!target) {
    if (revision !== undefined)
      throw new KernelError(
        "INVALID_ARGUMENT",
        `${source} is a path, which has no revision. Leave the option out.`,
      );
    if (!existsSync(source)) throw new KernelError("NOT_FOUND", `${source} does not exist.`);
    return open(isFile(source) ? shardsOf(source)[0]! : onlyModelIn(source));
  }
  const { downloadModel } = await import("../../hub/model.js");
  let found!: Found;
  const steps: DownloadPlan = async function* (snapshot) {
    found = yield* plan(target.repo, target.tag, snapshot);
  };
  await downloadModel(target.repo, steps, { revision, signal, onProgress });
  return found;
}

/** `source` is a file, a folder with one model, `owner/repo` or `owner/repo:TAG`. */
export function findGguf(
  source: string,
  options: LoadOptions,
  beforeDownload: BeforeDownload,
): Promise<GgufModel> {
  return locate(source, options, openGguf, (...where) => ggufPlan(...where, beforeDownload));
}

/** A path for `Tokenizer.read`, from the same sources. */
export function findGgufTokenizer(source: string, options: LoadOptions): Promise<string> {
  return locate(source, options, (path) => path, ggufTokenizerPlan);
}
