/** Where a model goes and in which dtype, for either executor. */
import { KernelError } from "../../base/errors.js";
import { builtinOp } from "../../ops/common/builtin-op.js";
import type { DeviceName } from "../../runtime/device/device.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { ModelSpec } from "./spec.js";
import type { WeightSource } from "./weights.js";

export interface Placement {
  readonly device: DeviceName;
  /** Of the activations and the KV cache. The residual stream and the norms are float32 everywhere. */
  readonly dtype: DType;
}

const hasBFloat16 = builtinOp("llm_has_bfloat16", [{ name: "on", type: "tensor" }]);

/** A GPU computes in bfloat16, unless the weights are stored as float16 or it lacks that type. */
export function placementFor(spec: ModelSpec, device: DeviceName, source?: WeightSource): Placement {
  if (device === "cpu") return { device, dtype: "float32" };
  const { body } = spec.layers[0]!.mixer;
  const stored = source?.tensors.get((body.kind === "delta" ? body.input : body.query).weight.name)?.format;
  const keepsFloat16 = stored === "float16" && !spec.overflowsFloat16;
  using probe = Tensor.empty([1], { device });
  return { device, dtype: !keepsFloat16 && hasBFloat16(probe) ? "bfloat16" : "float16" };
}

export function doesNotFit(
  needed: number,
  cacheBytes: number,
  context: number,
  device: string,
  free: number,
): KernelError {
  const size = (bytes: number) => `${Math.ceil(bytes / 1e6).toLocaleString("en")} MB`;
  const remedy =
    needed - cacheBytes < free
      ? "Lower maxContext or sequences, or use a smaller model."
      : `Use a smaller or quantised model, with weights of under ${size(Math.max(0, free - cacheBytes))}.`;
  return new KernelError(
    "OUT_OF_MEMORY",
    `The model needs ${size(needed)}, of which ${size(cacheBytes)} are for a context of ${context} tokens, but ` +
      `${device === "cpu" ? "this machine" : device} has ${size(free)} free. ${remedy}`,
  );
}
