import { checkRules, invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import { reportingErrors } from "../hub/failures.js";
import { deviceName, resolveDevice, type DeviceName } from "../runtime/device/device.js";
import { Checkpoint } from "./checkpoint/checkpoint.js";
import { Scorer, scorerSpec } from "./compress/scorer.js";
import { withDrafter } from "./dflash/dflash.js";
import { ownPart } from "./dflash/drafter-spec.js";
import { layOut } from "./engine/layout.js";
import { engineTakes, openEngine, planEngine } from "./engine/open-engine.js";
import { openExecutor, planExecutor, type Companion } from "./executor/open-executor.js";
import { findDrafter } from "./find-drafter.js";
import { findModel, type FoundModel } from "./find-model.js";
import { Model } from "./model.js";
import { Runner } from "./runner/runner.js";
import { checkTensors, checkWeights } from "./spec/check-weights.js";
import { LOAD_RULES, type LoadOptions } from "./spec/load-options.js";
import type { ModelSpec } from "./spec/spec.js";
import type { OnLoad, WeightSource } from "./spec/weights.js";
import { Tokenizer } from "./text/tokenizer.js";

/** Loads a language model from a folder or a GGUF file, or else from the Hub repo `owner/name`. */
export async function loadModel(repoOrPath: string, options: LoadOptions = {}): Promise<Model> {
  if (typeof repoOrPath !== "string")
    throw invalidArgument("The first argument of loadModel", "a string", repoOrPath);
  checkRules("loadModel", options, LOAD_RULES);
  return reportingErrors(() => load(repoOrPath, options), options.signal);
}

async function load(source: string, options: LoadOptions): Promise<Model> {
  const device = deviceName(resolveDevice(options.device, "A language model"));
  // The scorer comes first, because the model sizes its cache from the memory that is left.
  const scorer = options.scorer === undefined ? undefined : await loadScorer(options.scorer, options, device);
  try {
    return new Model(await loadRunner(source, options, device), scorer);
  } catch (error) {
    scorer?.runner.dispose();
    throw error;
  }
}

async function loadRunner(source: string, options: LoadOptions, device: DeviceName): Promise<Runner> {
  const { sequences = 1, drafter } = options;
  // The megakernel is much the faster executor, but it runs one sequence, from plain safetensors.
  async function takesFastPath(spec: ModelSpec, isPlain: boolean) {
    const takes = isPlain && (sequences === 1 || sequences === "auto") && (await engineTakes(spec, device));
    if (!takes || drafter === undefined) return takes;
    throw new KernelError(
      "INVALID_ARGUMENT",
      `${source} runs on the megakernel, which takes no drafter and is faster than the general executor with one. ` +
        "Leave the drafter out, or set sequences to 2 or more, which uses the general executor.",
    );
  }
  const found = await findModel(source, options, async (spec, packedBytes) =>
    (await takesFastPath(spec, packedBytes === undefined))
      ? planEngine([layOut(spec)], device)
      : planExecutor(spec, device, sequences, { bytes: packedBytes }),
  );
  const onLoad = reporterFor(source, options);
  return withWeights(found, async (weights) => {
    const spec = checkWeights(found.spec, weights);
    const tokenizer = await Tokenizer.read(found.tokenizerPath);
    const defaults = found.generation;
    if (await takesFastPath(spec, weights instanceof Checkpoint))
      return Runner.ofEngine(
        await openEngine(spec, weights as Checkpoint, device, onLoad),
        tokenizer,
        defaults,
      );
    const open = (companion?: Companion) => openExecutor(spec, weights, device, sequences, onLoad, companion);
    const opened = await (drafter === undefined ? open() : openWithDrafter(drafter, spec, options, open));
    return Runner.ofExecutor(opened.executor, tokenizer, {
      stopTokens: spec.stopTokens,
      defaults,
      sequences: opened.sequences,
    });
  });
}

/** `open` loads the target, once the drafter is known to fit it. */
async function openWithDrafter(
  source: string,
  target: ModelSpec,
  options: LoadOptions,
  open: (companion: Companion) => ReturnType<typeof openExecutor>,
) {
  const { spec, openWeights } = await findDrafter(source, target, options);
  return withWeights({ openWeights }, async (weights) => {
    checkTensors(ownPart(spec), spec.family, weights, () => true);
    const { executor, sequences } = await open({ spec: ownPart(spec), source: weights });
    try {
      return {
        executor: await withDrafter(executor, spec, weights, reporterFor(source, options)),
        sequences,
      };
    } catch (error) {
      executor.dispose();
      throw error;
    }
  });
}

async function loadScorer(source: string, options: LoadOptions, device: DeviceName): Promise<Scorer> {
  const { signal, onProgress } = options;
  const found = await findModel(source, { signal, onProgress }, (spec, bytes) =>
    Promise.resolve(planExecutor(scorerSpec(spec, source), device, 1, { bytes })),
  );
  return withWeights(found, async (weights) => {
    const spec = scorerSpec(checkWeights(found.spec, weights), source);
    const tokenizer = await Tokenizer.read(found.tokenizerPath);
    if (tokenizer) return Scorer.open(spec, weights, tokenizer, device, reporterFor(source, options));
    throw new KernelError("NOT_FOUND", `${source} has no tokenizer.json, which a scorer needs. Add its own.`);
  });
}

const reporterFor =
  (repo: string, { signal, onProgress }: LoadOptions): OnLoad =>
  (loaded, total) => {
    signal?.throwIfAborted();
    onProgress?.({ phase: "load", repo, loaded, total });
  };

async function withWeights<Result>(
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
