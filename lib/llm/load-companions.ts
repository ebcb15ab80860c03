/** Loads the smaller models that work beside a model: a drafter, and a scorer for prompt compression. */
import { KernelError } from "../base/errors.js";
import type { DeviceName } from "../runtime/device/device.js";
import { Scorer, scorerSpec } from "./compress/scorer.js";
import { withDrafter } from "./dflash/dflash.js";
import { ownPart } from "./dflash/drafter-spec.js";
import type { KernelPlan } from "./engine/decoder.js";
import { withMegakernel } from "./engine/solo.js";
import { planExecutor, type Companion, type openExecutor } from "./executor/open-executor.js";
import { findDrafter } from "./find-drafter.js";
import { findModel, reporterFor, withWeights } from "./find-model.js";
import { checkTensors, checkWeights } from "./spec/check-weights.js";
import type { LoadOptions } from "./spec/load-options.js";
import type { ModelSpec } from "./spec/spec.js";
import { Tokenizer } from "./text/tokenizer.js";

/** `open` loads the target, once the drafter is known to fit it. `kernel` is what the megakernel can do for the target. */
export async function openWithDrafter(
  source: string,
  target: ModelSpec,
  kernel: KernelPlan | undefined,
  options: LoadOptions,
  open: (companion: Companion) => ReturnType<typeof openExecutor>,
) {
  const { spec, openWeights } = await findDrafter(source, target, options);
  return withWeights({ openWeights }, async (weights) => {
    checkTensors(ownPart(spec), spec.family, weights, () => true);
    const { executor, sequences } = await open({ spec: ownPart(spec), source: weights });
    const drafted = await withDrafter(executor, spec, weights, reporterFor(source, options)).catch(
      (error: unknown) => {
        executor.dispose();
        throw error;
      },
    );
    return { executor: kernel ? await withMegakernel(executor, kernel, drafted) : drafted, sequences };
  });
}

export async function loadScorer(source: string, options: LoadOptions, device: DeviceName): Promise<Scorer> {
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
