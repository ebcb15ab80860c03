import { checkRules, invalidArgument } from "../base/arguments.js";
import { reportingErrors } from "../hub/failures.js";
import { deviceName, resolveDevice, type DeviceName } from "../runtime/device/device.js";
import { openEngine } from "./engine/open-engine.js";
import { planKernel } from "./engine/solo.js";
import { openExecutor, planExecutor } from "./executor/open-executor.js";
import { padHeads } from "./executor/padded-heads.js";
import { findModel, reporterFor, withWeights } from "./find-model.js";
import { loadScorer, openWithDrafter } from "./load-companions.js";
import { Model } from "./model.js";
import { Runner } from "./runner/runner.js";
import { checkWeights } from "./spec/check-weights.js";
import { LOAD_RULES, type LoadOptions } from "./spec/load-options.js";
import { Tokenizer } from "./text/tokenizer.js";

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
      : await loadScorer(options.scorer, options, device);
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
  const found = await findModel(source, options, (spec, bytes) =>
    Promise.resolve(
      planExecutor({ ...padHeads(spec).spec, predictor: undefined }, device, sequences, { bytes }),
    ),
  );
  const onLoad = reporterFor(source, options);
  return withWeights(found, async (stored) => {
    const { spec, adapt } = padHeads(checkWeights(found.spec, stored));
    const weights = adapt(stored);
    const tokenizer = await Tokenizer.read(found.tokenizerPath);
    const bare = { ...spec, predictor: undefined };
    const opened = await (drafter === undefined
      ? openEngine(spec, weights, device, sequences, onLoad)
      : openWithDrafter(drafter, spec, await planKernel(bare, weights, device), options, (companion) =>
          openExecutor(bare, weights, device, sequences, onLoad, companion),
        ));
    return Runner.ofExecutor(opened.executor, tokenizer, {
      stopTokens: spec.stopTokens,
      defaults: found.generation,
      sequences: opened.sequences,
    });
  });
}
