/** Finds a model's files on disk, or fetches them from the Hub. */
import { existsSync } from "node:fs";
import { KernelError } from "../base/errors.js";
import { isRepoId } from "../hub/cache-layout.js";
import type { DownloadPlan } from "../hub/model.js";
import { countElements } from "../runtime/tensor/layout.js";
import { Checkpoint } from "./checkpoint/checkpoint.js";
import { readConfig, withGeneration, type ModelConfig } from "./checkpoint/config.js";
import { EXTRA_FILES, FILES } from "./checkpoint/files.js";
import { planWeightFiles, weightFiles } from "./checkpoint/weight-files.js";
import { describeModel } from "./families/index.js";
import { findGguf, ggufPlan, holdsOnlyGguf, isGguf, type GgufModel } from "./gguf/find.js";
import { samplingDefaultsOf } from "./sampling/defaults.js";
import type { LoadOptions } from "./spec/load-options.js";
import { requiredParameters, withInt8Cache, type ModelSpec } from "./spec/spec.js";
import type { OnLoad, WeightSource } from "./spec/weights.js";
import { extraTokenizerFiles } from "./text/tokenizer-config.js";

export interface FoundModel {
  readonly spec: ModelSpec;
  /** The model's own sampling settings, as generation_config.json has them. */
  readonly generation: object | undefined;
  readonly tokenizerPath: string;
  /** The caller closes the source. */
  openWeights(): Promise<WeightSource>;
}

/**
 * May throw, to save fetching the weights of a model that cannot run. `packedBytes` is about what they take if they are
 * not a plain safetensors checkpoint.
 */
export type BeforeDownload = (spec: ModelSpec, packedBytes?: number) => Promise<unknown>;

/** Whether a model's source is a folder. Throws unless it is that or a Hub repo. */
export function isFolder(source: string, { revision }: Pick<LoadOptions, "revision">): boolean {
  if (!existsSync(source)) {
    if (isRepoId(source)) return false;
    throw new KernelError(
      "NOT_FOUND",
      `"${String(source)}" is neither a folder nor a Hub repo of the form owner/name.`,
    );
  }
  if (revision === undefined) return true;
  throw new KernelError(
    "INVALID_ARGUMENT",
    `${source} is a folder, which has no revision. Leave the option out.`,
  );
}

export async function findModel(
  source: string,
  options: LoadOptions,
  beforeDownload: BeforeDownload,
): Promise<FoundModel> {
  if (options.kvCache !== "int8") return locate(source, options, beforeDownload);
  const found = await locate(source, options, (spec, bytes) => beforeDownload(withInt8Cache(spec), bytes));
  return { ...found, spec: withInt8Cache(found.spec) };
}

async function locate(
  source: string,
  options: LoadOptions,
  beforeDownload: BeforeDownload,
): Promise<FoundModel> {
  if (isGguf(source)) {
    const gguf = ggufReader(source, options, beforeDownload);
    return gguf.describe(await findGguf(source, options, gguf.check));
  }
  if (!isFolder(source, options)) return fetchModel(source, options, beforeDownload);
  const config = await checkedConfig(source, options.maxContext);
  return checkpointModel(source, config, await weightFiles(source, config.weightsFile));
}

/** Bad sampling defaults are refused here, before any weights are fetched or loaded. */
async function checkedConfig(folder: string, maxContext: number | undefined): Promise<ModelConfig> {
  const config = await readConfig(folder, maxContext);
  samplingDefaultsOf(config.generation);
  return config;
}

function checkpointModel(
  folder: string,
  { spec, generation, scheme }: ModelConfig,
  files: readonly string[],
): FoundModel {
  async function openWeights() {
    const checkpoint = await Checkpoint.open(folder, files, spec.head === spec.embedding);
    try {
      return scheme?.(checkpoint) ?? checkpoint;
    } catch (error) {
      await checkpoint.close();
      throw error;
    }
  }
  return { spec, generation, tokenizerPath: folder, openWeights };
}

/** A GGUF file's config is seen twice: from its header before the download, and from the whole file after it. */
function ggufReader(source: string, { maxContext }: LoadOptions, beforeDownload: BeforeDownload) {
  const specOf = (config: unknown) => describeModel(config, source, maxContext);
  return {
    check: (config: unknown, bytes: number) => beforeDownload(specOf(config), bytes),
    describe({ config, generationConfig, tokenizerPath, weights }: GgufModel): FoundModel {
      samplingDefaultsOf(generationConfig);
      return {
        ...withGeneration(specOf(config), generationConfig, source),
        tokenizerPath,
        openWeights: () => Promise.resolve(weights),
      };
    },
  };
}

/** No scheme packs a weight into less than four bits. */
const leastPackedBytes = (spec: ModelSpec) =>
  requiredParameters(spec).reduce(
    (sum, { shape, part }) => sum + (part?.[0] ? 0 : countElements(shape) / 2),
    0,
  );

async function fetchModel(
  repo: string,
  options: LoadOptions,
  beforeDownload: BeforeDownload,
): Promise<FoundModel> {
  const { revision, signal, onProgress, maxContext } = options;
  const { downloadModel } = await import("../hub/model.js");
  let found!: FoundModel;
  const plan: DownloadPlan = async function* (snapshot) {
    const { folder, paths, isOffline } = snapshot;
    if (holdsOnlyGguf(paths)) {
      const gguf = ggufReader(repo, options, beforeDownload);
      found = gguf.describe(yield* ggufPlan(repo, undefined, snapshot, gguf.check));
      return;
    }
    const inRepo = (name: string) => paths.includes(name);
    yield [...Object.values(FILES), ...(isOffline ? [] : [EXTRA_FILES.quantization])].filter(inRepo);
    const config = await checkedConfig(folder, maxContext);
    await beforeDownload(config.spec, config.scheme && leastPackedBytes(config.spec));
    const files = yield* planWeightFiles(repo, snapshot, config.weightsFile);
    found = checkpointModel(folder, config, files);
    const extras = isOffline ? [] : await extraTokenizerFiles(folder);
    yield [...files, ...extras.filter(inRepo)];
  };
  await downloadModel(repo, plan, { revision, signal, onProgress });
  return found;
}

export const reporterFor =
  (repo: string, { signal, onProgress }: LoadOptions): OnLoad =>
  (loaded, total) => {
    signal?.throwIfAborted();
    onProgress?.({ phase: "load", repo, loaded, total });
  };

export async function withWeights<Result>(
  found: Pick<FoundModel, "openWeights">,
  use: (weights: WeightSource) => Promise<Result>,
): Promise<Result> {
  const weights = await found.openWeights();
  try {
    return await use(weights);
  } finally {
    await weights.close();
  }
}
