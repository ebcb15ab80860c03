/** Puts a model on a device for the general executor. */
import { builtinOp } from "../../ops/common/builtin-op.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { unsupportedModel } from "../families/config.js";
import type { ModelSpec } from "../spec/spec.js";
import type { OnLoad, WeightSource } from "../spec/weights.js";
import { planCapacity } from "./capacity.js";
import { GeneralExecutor } from "./general.js";
import { Parameters, weightBytes, type Placement } from "./parameters.js";

const hasBFloat16 = builtinOp("llm_has_bfloat16", [{ name: "on", type: "tensor" }]);

/** A GPU computes in bfloat16, unless the weights are stored as float16 or it lacks that type. */
export function placementFor(spec: ModelSpec, device: DeviceName, source?: WeightSource): Placement {
  if (device === "cpu") return { device, dtype: "float32" };
  const { body } = spec.layers[0]!.mixer;
  const stored = source?.tensors.get((body.kind === "delta" ? body.input : body.query).weight.name)?.format;
  using probe = Tensor.empty([1], { device });
  return { device, dtype: stored !== "float16" && hasBFloat16(probe) ? "bfloat16" : "float16" };
}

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
  { source, bytes, companion }: { source?: WeightSource; bytes?: number; companion?: Companion },
) {
  const layers = [...spec.layers, ...(companion?.spec.layers ?? [])];
  for (const { body } of layers.map(({ mixer }) => mixer)) {
    if (body.kind === "attention" && body.headSize % 8 !== 0)
      throw unsupportedModel("The model", `heads of size ${body.headSize}`, "multiples of 8 here");
  }
  const placement = placementFor(spec, device, source);
  bytes ??= weightBytes(spec, placement, source);
  if (companion) bytes += weightBytes(companion.spec, placement, companion.source);
  return { placement, capacity: planCapacity({ ...spec, layers }, placement, bytes, sequences) };
}

export async function openExecutor(
  spec: ModelSpec,
  source: WeightSource,
  device: DeviceName,
  sequences: number | "auto",
  onLoad: OnLoad,
  companion?: Companion,
): Promise<{ executor: GeneralExecutor; sequences: number }> {
  const { placement, capacity } = planExecutor(spec, device, sequences, { source, companion });
  const weights = await Parameters.load(spec, source, placement, onLoad);
  try {
    return { executor: new GeneralExecutor(spec, weights, capacity), sequences: capacity.sequences };
  } catch (error) {
    weights.dispose();
    throw error;
  }
}
