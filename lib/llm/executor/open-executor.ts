/** Puts a model on a device for the general executor. */
import type { DeviceName } from "../../runtime/device/device.js";
import { unsupportedModel } from "../families/config.js";
import { placementFor } from "../spec/placement.js";
import type { ModelSpec } from "../spec/spec.js";
import type { OnLoad, WeightSource } from "../spec/weights.js";
import { planCapacity, type Reserve } from "./capacity.js";
import { GeneralExecutor } from "./general.js";
import { loadParameters, weightBytes } from "./load-parameters.js";

/** A drafter, whose weights and KV cache need room beside the model's. */
export interface Companion {
  readonly spec: Pick<ModelSpec, "layers">;
  readonly source: WeightSource;
}

/** Throws if the model cannot run there. Without a source, `bytes` says what the weights take, if that is known. */
export function planExecutor(
  spec: ModelSpec,
  device: DeviceName,
  sequences: number | "auto",
  {
    source,
    bytes,
    companion,
    reserve,
  }: { source?: WeightSource; bytes?: number; companion?: Companion; reserve?: Reserve },
) {
  const layers = [...spec.layers, ...(companion?.spec.layers ?? [])];
  for (const { body } of layers.map(({ mixer }) => mixer)) {
    if (body.kind === "attention" && body.headSize % 8 !== 0)
      throw unsupportedModel("The model", `heads of size ${body.headSize}`, "multiples of 8 here");
  }
  const placement = placementFor(spec, device, source);
  bytes ??= weightBytes(spec, placement, source);
  if (companion) bytes += weightBytes(companion.spec, placement, companion.source);
  return { placement, capacity: planCapacity({ ...spec, layers }, placement, bytes, sequences, reserve) };
}

/** An MTP head is loaded, and its KV cache kept up, if the spec has one. */
export async function openExecutor(
  spec: ModelSpec,
  source: WeightSource,
  device: DeviceName,
  sequences: number | "auto",
  onLoad: OnLoad,
  companion?: Companion,
): Promise<{ executor: GeneralExecutor; sequences: number }> {
  return loadExecutor(spec, source, planExecutor(spec, device, sequences, { source, companion }), onLoad);
}

export async function loadExecutor(
  spec: ModelSpec,
  source: WeightSource,
  { placement, capacity }: ReturnType<typeof planExecutor>,
  onLoad: OnLoad,
): Promise<{ executor: GeneralExecutor; sequences: number }> {
  const weights = await loadParameters(spec, source, placement, onLoad);
  try {
    return { executor: new GeneralExecutor(spec, weights, capacity), sequences: capacity.sequences };
  } catch (error) {
    weights.dispose();
    throw error;
  }
}
