/** Puts a model on a device, with the megakernel if that can decode it there. */
import { KernelError } from "../../base/errors.js";
import type { DeviceName } from "../../runtime/device/device.js";
import type { Executor } from "../executor/executor.js";
import { weightBytes } from "../executor/load-parameters.js";
import { loadExecutor, openExecutor, planExecutor } from "../executor/open-executor.js";
import { hasWhole } from "../spec/check-weights.js";
import type { ModelSpec } from "../spec/spec.js";
import type { OnLoad, WeightSource } from "../spec/weights.js";
import { compactHeadBytes } from "./compact-head.js";
import { decoderBytes, type KernelPlan } from "./decoder.js";
import { isPlain } from "./fit.js";
import { planKernel, withMegakernel } from "./solo.js";

/** Optional speed-ups must leave this much free, for the rounding of allocations and for kernels' scratch. */
const SPARE_BYTES = 128e6;

/**
 * The MTP head and the room for the compact LM head only add speed. So this gives up the second, and then the first,
 * before it throws for lack of memory.
 */
function planMemory(
  declared: ModelSpec,
  source: WeightSource,
  device: DeviceName,
  sequences: number | "auto",
  kernel: KernelPlan,
) {
  const bare = { ...declared, predictor: undefined };
  const plan = (spec: ModelSpec, leastWorkspace: number, spare: number) => {
    const reserve = { leastWorkspace, otherBytes: decoderBytes(spec, kernel) + spare };
    return { spec, ...planExecutor(spec, device, sequences, { source, reserve }) };
  };
  const least = plan(bare, 0, 0);
  if (kernel.isQuantized) return least;
  const { predictor } = declared;
  const predicts = kernel.verifies && predictor && hasWhole(source, predictor) && isPlain(predictor, source);
  for (const spec of predicts ? [declared, bare] : [bare]) {
    for (const workspace of [compactHeadBytes(spec, weightBytes(spec, least.placement, source)), 0]) {
      try {
        return plan(spec, workspace, SPARE_BYTES);
      } catch (error) {
        if (!(error instanceof KernelError && error.code === "OUT_OF_MEMORY")) throw error;
      }
    }
  }
  return least;
}

export async function openEngine(
  spec: ModelSpec,
  source: WeightSource,
  device: DeviceName,
  sequences: number | "auto",
  onLoad: OnLoad,
): Promise<{ executor: Executor; sequences: number }> {
  // Only the megakernel drafts with an MTP head.
  const bare = { ...spec, predictor: undefined };
  const kernel = await planKernel(bare, source, device);
  if (!kernel) return openExecutor(bare, source, device, sequences, onLoad);
  const plan = planMemory(spec, source, device, sequences, kernel);
  const opened = await loadExecutor(plan.spec, source, plan, onLoad);
  return { ...opened, executor: await withMegakernel(opened.executor, kernel) };
}
