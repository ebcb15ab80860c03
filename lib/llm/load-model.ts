import { checkRules, invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import { reportingErrors } from "../hub/failures.js";
import { deviceName, resolveDevice, type DeviceName } from "../runtime/device/device.js";
import { Checkpoint } from "./checkpoint/checkpoint.js";
import { layOut } from "./engine/layout.js";
import { engineTakes, openEngine, planEngine } from "./engine/open-engine.js";
import type { Companion } from "./executor/open-executor.js";
import { findModel, reporterFor, withWeights } from "./find-model.js";
import { Model } from "./model.js";
import { Runner } from "./runner/runner.js";
import { checkWeights } from "./spec/check-weights.js";
import { LOAD_RULES, type LoadOptions } from "./spec/load-options.js";
import type { ModelSpec } from "./spec/spec.js";
import { Tokenizer } from "./text/tokenizer.js";

// These bring in all the ops, which a model on the megakernel does without.
const generalExecutor = () => import("./executor/open-executor.js");
const companions = () => import("./load-companions.js");

/** Loads a language model from a folder or a GGUF file, or else from the Hub repo `owner/name`. */
export async function loadModel(repoOrPath: string, options: LoadOptions = {}): Promise<Model> {
  if (typeof repoOrPath !== "string")
    throw invalidArgument("The first argument of loadModel", "a string", repoOrPath);
  checkRules("loadModel", options, LOAD_RULES);
  return reportingErrors(() => load(repoOrPath, options), options.signal);
}

async function load(source: string, options: LoadOptions): Promise<Model> {
  const { group } = options;
  const device = deviceName(resolveDevice(options.device ?? group?.device, "A language model"));
  if (group && device !== group.device)
    throw invalidArgument("device", `the group's GPU, ${group.device}`, device);
  // The scorer comes first, because the model sizes its cache from the memory that is left.
  const scorer =
    options.scorer === undefined || (group && group.rank > 0)
      ? undefined
      : await (await companions()).loadScorer(options.scorer, options, device);
  try {
    if (!group) return new Model(await loadRunner(source, options, device), scorer);
    const { runner, follow } = await (await import("./load-split.js")).loadSplit(source, options, group);
    return new Model(runner, scorer, follow);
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
      : (await generalExecutor()).planExecutor({ ...spec, predictor: undefined }, device, sequences, {
          bytes: packedBytes,
        }),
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
    const { openExecutor } = await generalExecutor();
    const open = (companion?: Companion) =>
      openExecutor({ ...spec, predictor: undefined }, weights, device, sequences, onLoad, companion);
    const opened = await (drafter === undefined
      ? open()
      : (await companions()).openWithDrafter(drafter, spec, options, open));
    return Runner.ofExecutor(opened.executor, tokenizer, {
      stopTokens: spec.stopTokens,
      defaults,
      sequences: opened.sequences,
    });
  });
}
