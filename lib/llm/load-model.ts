import { checkRules, invalidArgument } from "../base/arguments.js";
import { reportingErrors } from "../hub/failures.js";
import { deviceName, resolveDevice } from "../runtime/device/device.js";
import { Checkpoint } from "./checkpoint/checkpoint.js";
import { layOut } from "./engine/layout.js";
import { engineTakes, openEngine, planEngine } from "./engine/open-engine.js";
import { openExecutor, planExecutor } from "./executor/open-executor.js";
import { findModel } from "./find-model.js";
import { Model } from "./model.js";
import { Runner } from "./runner/runner.js";
import { checkWeights } from "./spec/check-weights.js";
import { LOAD_RULES, type LoadOptions } from "./spec/load-options.js";
import type { ModelSpec } from "./spec/spec.js";
import type { OnLoad } from "./spec/weights.js";
import { Tokenizer } from "./text/tokenizer.js";

/** Loads a language model from a folder or a GGUF file, or else from the Hub repo `owner/name`. */
export async function loadModel(repoOrPath: string, options: LoadOptions = {}): Promise<Model> {
  if (typeof repoOrPath !== "string")
    throw invalidArgument("The first argument of loadModel", "a string", repoOrPath);
  checkRules("loadModel", options, LOAD_RULES);
  return reportingErrors(async () => new Model(await load(repoOrPath, options)), options.signal);
}

async function load(source: string, options: LoadOptions): Promise<Runner> {
  const { signal, onProgress, sequences = 1 } = options;
  const device = deviceName(resolveDevice(options.device, "A language model"));
  // The megakernel is much the faster executor, but it runs one sequence, from plain safetensors.
  const takesFastPath = async (spec: ModelSpec, isPlain: boolean) =>
    isPlain && (sequences === 1 || sequences === "auto") && engineTakes(spec, device);
  const found = await findModel(source, options, async (spec, packedBytes) =>
    (await takesFastPath(spec, packedBytes === undefined))
      ? planEngine([layOut(spec)], device)
      : planExecutor(spec, device, sequences, { bytes: packedBytes }),
  );
  const onLoad: OnLoad = (loaded, total) => {
    signal?.throwIfAborted();
    onProgress?.({ phase: "load", repo: source, loaded, total });
  };

  const weights = await found.openWeights();
  try {
    const spec = checkWeights(found.spec, weights);
    const tokenizer = await Tokenizer.read(found.tokenizerPath);
    const defaults = found.generation;
    if (await takesFastPath(spec, weights instanceof Checkpoint))
      return Runner.ofEngine(
        await openEngine(spec, weights as Checkpoint, device, onLoad),
        tokenizer,
        defaults,
      );
    const opened = await openExecutor(spec, weights, device, sequences, onLoad);
    return Runner.ofExecutor(opened.executor, tokenizer, {
      stopTokens: spec.stopTokens,
      defaults,
      sequences: opened.sequences,
    });
  } finally {
    await weights.close();
  }
}
