/** Puts a model on a GPU for the megakernel. */
import { getKernel } from "../../loaders/get-kernel.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Checkpoint } from "../checkpoint/checkpoint.js";
import { layOut, type Layout } from "./layout.js";
import { placementFor } from "../spec/placement.js";
import { hasWhole } from "../spec/check-weights.js";
import type { ModelSpec } from "../spec/spec.js";
import type { OnLoad } from "../spec/weights.js";
import { Engine } from "./engine.js";
import { fitsMegakernel } from "./fit.js";
import { loadWeights } from "./load-weights.js";
import { DeviceMemory, planMemory } from "./memory.js";

/** Whether the megakernel can run this model, within the GPU's shared memory too. */
export async function engineTakes(spec: ModelSpec, device: DeviceName): Promise<boolean> {
  if (device === "cpu" || !fitsMegakernel(spec)) return false;
  const { ops } = await getKernel("builtin:megakernel", { backend: device });
  using probe = Tensor.empty([1], { device });
  return Number(ops.llm_scratch_bytes(probe, layOut(spec).shapeJson, 0)) >= 0;
}

/** Throws if none of these layouts fits on the GPU. */
export async function planEngine(layouts: readonly Layout[], device: DeviceName) {
  const { ops } = await getKernel("builtin:megakernel", { backend: device });
  const { run: attend } = await getKernel("builtin:attention", { backend: device });
  return { ops, attend, plan: planMemory(ops, layouts, device) };
}

export async function openEngine(
  spec: ModelSpec,
  checkpoint: Checkpoint,
  device: DeviceName,
  onLoad: OnLoad,
): Promise<Engine> {
  const layout = layOut(spec);
  // An MTP head only adds speed, so the model runs without one that is incomplete or does not fit.
  const predicts = spec.predictor && hasWhole(checkpoint, spec.predictor);
  const { ops, attend, plan } = await planEngine(predicts ? [layOut(spec, true), layout] : [layout], device);
  const memory = new DeviceMemory(plan, placementFor(spec, device, checkpoint).dtype);
  try {
    await loadWeights(ops, checkpoint, memory, onLoad);
    return new Engine(ops, attend, memory);
  } catch (error) {
    memory.dispose();
    throw error;
  }
}
