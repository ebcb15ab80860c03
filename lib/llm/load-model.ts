import { checkRules, invalidArgument } from "../base/arguments.js";
import { deviceName, resolveGpu, type DeviceName } from "../runtime/device/device.js";
import { reportingErrors } from "../hub/failures.js";
import { getKernel } from "../loaders/get-kernel.js";
import { Checkpoint } from "./checkpoint/checkpoint.js";
import type { ModelConfig } from "./checkpoint/config.js";
import { Engine } from "./engine/engine.js";
import { findModel } from "./find-model.js";
import { layOut, type Layout } from "./checkpoint/layout.js";
import { loadWeights, sourcesOf } from "./engine/load-weights.js";
import { DeviceMemory, planMemory } from "./engine/memory.js";
import { Model } from "./model.js";
import { LOAD_RULES, type LoadOptions } from "./spec/load-options.js";
import { Runner } from "./runner/runner.js";
import { Tokenizer } from "./text/tokenizer.js";

const DEFAULT_CONTEXT = 16_384;
/** Up to here, float32 holds every position exactly. */
const MAX_CONTEXT = 2 ** 24;

/** Loads a language model from a folder, or else from the Hub repo `owner/name`. */
export async function loadModel(repoOrFolder: string, options: LoadOptions = {}): Promise<Model> {
  if (typeof repoOrFolder !== "string")
    throw invalidArgument("The first argument of loadModel", "a string", repoOrFolder);
  checkRules("loadModel", options, LOAD_RULES);
  return reportingErrors(() => load(repoOrFolder, options), options.signal);
}

async function load(source: string, options: LoadOptions): Promise<Model> {
  const { signal, onProgress } = options;
  const {
    folder,
    config: declared,
    weights,
  } = await findModel(source, options, (config) =>
    prepareGpu([layOut(config, contextOf(config, options.maxContext))], options.device),
  );
  const context = contextOf(declared, options.maxContext);
  const checkpoint = await Checkpoint.open(folder, weights);
  let memory: DeviceMemory | undefined;
  try {
    const config = { ...declared, tied: await checkpoint.tieEmbeddings(declared) };
    const layout = layOut(config, context);
    const [first] = sourcesOf(layout).map((tensor) => checkpoint.find(tensor));
    const tokenizer = await Tokenizer.read(folder);
    // An MTP head only adds speed, so the model runs without one that is incomplete or does not fit.
    const predicting = config.mayPredict && layOut(config, context, true);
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
    return new Model(Runner.ofEngine(new Engine(ops, attend, memory), tokenizer));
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
