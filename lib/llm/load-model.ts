import { existsSync } from "node:fs";
import { basename } from "node:path";
import { invalidArgument } from "../arguments.js";
import { deviceName, resolveGpu, type DeviceName } from "../cuda/device.js";
import { KernelError } from "../errors.js";
import { isRepoId } from "../hub/cache-layout.js";
import { reportingErrors } from "../hub/failures.js";
import type { Progress } from "../hub/types.js";
import { getKernel } from "../kernel/get-kernel.js";
import { Checkpoint, weightFiles } from "./checkpoint.js";
import { readConfig, type ModelConfig } from "./config.js";
import { Engine } from "./engine.js";
import { FILES } from "./files.js";
import { layOut, type Layout } from "./layout.js";
import { loadWeights, sourcesOf } from "./load-weights.js";
import { DeviceMemory, planMemory } from "./memory.js";
import { Model } from "./model.js";
import { checkRules, SIGNAL, wholeFrom } from "./options.js";
import { Tokenizer } from "./tokenizer.js";

export interface LoadOptions {
  /** The most tokens of prompt and answer. Its memory is taken at once. By default 16,384, or the model's limit. */
  maxContext?: number;
  /** By default the first GPU. */
  device?: DeviceName;
  /** A branch, tag or commit on the Hub; `main` by default. */
  revision?: string;
  signal?: AbortSignal;
  /** Reports any download, and then the phase `load` as the weights move to the GPU. */
  onProgress?: (progress: Progress) => void;
}

const DEFAULT_CONTEXT = 16_384;
/** Positions stay whole numbers in float32. */
const MAX_CONTEXT = 2 ** 24;

/** Loads a language model from a folder, or else from the Hub repo `owner/name`. */
export async function loadModel(repoOrFolder: string, options: LoadOptions = {}): Promise<Model> {
  if (typeof repoOrFolder !== "string")
    throw invalidArgument("The first argument of loadModel", "a string", repoOrFolder);
  checkRules("loadModel", options, {
    maxContext: wholeFrom(1),
    device: ['"cuda" or "cuda:N"', (value) => typeof value === "string"],
    revision: ["a string", (value) => typeof value === "string"],
    signal: SIGNAL,
    onProgress: ["a function", (value) => typeof value === "function"],
  });
  return reportingErrors(() => load(repoOrFolder, options), options.signal);
}

async function load(source: string, options: LoadOptions): Promise<Model> {
  const { signal, onProgress } = options;
  const isLocal = existsSync(source);
  if (!isLocal && !isRepoId(source)) {
    throw new KernelError(
      "NOT_FOUND",
      `"${String(source)}" is neither a folder nor a Hub repo of the form owner/name.`,
    );
  }
  if (isLocal && options.revision !== undefined) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `${source} is a folder, which has no revision. Leave the option out.`,
    );
  }
  const download = async (files: string[], revision?: string) => {
    const { downloadModelFiles } = await import("../hub/model.js");
    return downloadModelFiles(source, {
      revision,
      signal,
      onProgress,
      include: (path) => files.includes(path),
    });
  };

  const folder = isLocal ? source : await download(Object.values(FILES), options.revision);
  const config = await readConfig(folder);
  const layout = layOut(config, contextOf(config, options.maxContext));
  if (!isLocal) {
    // Gigabytes are fetched only for a model that can run here, and from the commit that the config came from.
    await prepareGpu([layout], options.device);
    await download(await weightFiles(folder), basename(folder));
  }

  const checkpoint = await Checkpoint.open(folder);
  let memory: DeviceMemory | undefined;
  try {
    const [first] = sourcesOf(layout).map((tensor) => checkpoint.find(tensor));
    const tokenizer = await Tokenizer.read(folder);
    // A prediction head only adds speed, so the model runs without one that is incomplete or does not fit.
    const predicting = config.mayPredict && layOut(config, layout.shape.attention.context, true);
    const predicts = predicting && sourcesOf(predicting).every((source) => checkpoint.has(source));
    const { ops, attend, plan } = await prepareGpu(
      predicts ? [predicting, layout] : [layout],
      options.device,
    );
    memory = new DeviceMemory(
      plan,
      plan.hasBFloat16 && first!.dtype.name !== "float16" ? "bfloat16" : "float16",
    );
    await loadWeights(ops, checkpoint, memory, (loaded, total) => {
      signal?.throwIfAborted();
      onProgress?.({ phase: "load", repo: source, loaded, total });
    });
    return new Model(new Engine(ops, attend, memory), tokenizer);
  } catch (error) {
    memory?.dispose();
    throw error;
  } finally {
    await checkpoint.close();
  }
}

function contextOf({ maxPositions }: ModelConfig, wanted: number | undefined): number {
  const limit = Math.min(maxPositions, MAX_CONTEXT);
  if (wanted === undefined) return Math.min(limit, DEFAULT_CONTEXT);
  if (wanted > limit)
    throw invalidArgument("maxContext", `at most ${limit}, the positions that this model has`, wanted);
  return wanted;
}

async function prepareGpu(layouts: readonly Layout[], name: DeviceName | undefined) {
  const device = deviceName(resolveGpu(name, "A language model"));
  const { ops } = await getKernel("builtin:megakernel", { backend: device });
  const { run: attend } = await getKernel("builtin:attention", { backend: device });
  return { ops, attend, plan: planMemory(ops, layouts, device) };
}
