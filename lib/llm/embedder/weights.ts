/** Loads an encoder's weights, and arranges them as `bert.ts` uses them. */
import { join } from "node:path";
import { KernelError } from "../../base/errors.js";
import { add } from "../../ops/index.js";
import type { DeviceName } from "../../runtime/device/device.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { formatShape } from "../../runtime/tensor/layout.js";
import { loadSafetensors } from "../../runtime/tensor/safetensors.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Settings } from "./settings.js";

interface Affine {
  readonly weight: Tensor;
  readonly bias: Tensor;
}

/** `qkv` is the query, key and value projections as one. */
export type Layer = Readonly<
  Record<"qkv" | "merge" | "attentionNorm" | "up" | "down" | "outputNorm", Affine>
>;

export interface Weights extends Disposable {
  readonly words: Tensor;
  /** Every token is of type 0, so that type's embedding has been added to these. */
  readonly positions: Tensor;
  readonly norm: Affine;
  readonly layers: readonly Layer[];
}

/** A checkpoint with a task's head has a prefix, and the oldest ones have other names for a norm's vectors. */
const usualName = (name: string) =>
  name
    .replace(/^(bert|roberta)\./, "")
    .replace(/\.gamma$/, ".weight")
    .replace(/\.beta$/, ".bias");

function arrange(stored: Map<string, Tensor>, settings: Settings, dtype: DType, folder: string): Weights {
  const { hidden, intermediate } = settings;
  /** A size of undefined takes any. */
  function find(name: string, ...shape: (number | undefined)[]): Tensor {
    const tensor = stored.get(name);
    const fits = (size: number, dim: number) => size === (shape[dim] ?? Math.max(size, 1));
    if (tensor?.shape.length === shape.length && tensor.shape.every(fits)) return tensor;
    throw new KernelError(
      "INVALID_FILE",
      `The config of ${folder} calls for a tensor "${name}" of shape ${formatShape(shape.map((size) => size ?? "any"))}, ` +
        `but the weights have ${tensor ? formatShape(tensor.shape) : "none"}.`,
    );
  }
  const converted: Tensor[] = [];
  /** Tensors of one shape as one, end to end and in the model's dtype. */
  function convert(...parts: Tensor[]): Tensor {
    const { shape, device } = parts[0]!;
    const whole = Tensor.empty([parts.length, ...shape], { dtype, device });
    parts.forEach((part, index) => whole.select(0, index).copyFrom(part));
    converted.push(whole.reshape(shape.with(0, -1)));
    return converted.at(-1)!;
  }
  /** The parameters of one module, or of several whose outputs lie side by side. */
  function affine(modules: string[], outputs: number, ...inputs: number[]): Affine {
    const weights = modules.map((name) => find(`${name}.weight`, outputs, ...inputs));
    const biases = modules.map((name) => find(`${name}.bias`, outputs));
    return { weight: convert(...weights), bias: convert(...biases) };
  }
  function layerAt(prefix: string): Layer {
    const projections = ["query", "key", "value"].map((name) => `${prefix}.attention.self.${name}`);
    return {
      qkv: affine(projections, hidden, hidden),
      merge: affine([`${prefix}.attention.output.dense`], hidden, hidden),
      attentionNorm: affine([`${prefix}.attention.output.LayerNorm`], hidden),
      up: affine([`${prefix}.intermediate.dense`], intermediate, hidden),
      down: affine([`${prefix}.output.dense`], hidden, intermediate),
      outputNorm: affine([`${prefix}.output.LayerNorm`], hidden),
    };
  }

  // Most of a multilingual model, so it is not copied if it has the dtype already.
  const words = find("embeddings.word_embeddings.weight", undefined, hidden).to(dtype);
  converted.push(words);
  const firstType = find("embeddings.token_type_embeddings.weight", undefined, hidden).select(0, 0);
  const positions = find("embeddings.position_embeddings.weight", settings.positions, hidden).to("float32");
  const weights = {
    words,
    positions: convert(add(positions, firstType)),
    norm: affine(["embeddings.LayerNorm"], hidden),
    layers: Array.from({ length: settings.layers }, (_, index) => layerAt(`encoder.layer.${index}`)),
    [Symbol.dispose]: () => converted.forEach((tensor) => tensor.dispose()),
  };
  // They must outlive any scope that the caller has open.
  converted.forEach(keep);
  return weights;
}

export function loadWeights(
  folder: string,
  files: readonly string[],
  settings: Settings,
  { device, dtype }: { device: DeviceName; dtype: DType },
): Promise<Weights> {
  return scope(async () => {
    const stored = new Map<string, Tensor>();
    const filter = (name: string) => /^(embeddings|encoder)\./.test(usualName(name));
    for (const file of files) {
      const tensors = await loadSafetensors(join(folder, file), { device, filter });
      for (const [name, tensor] of Object.entries(tensors)) stored.set(usualName(name), tensor);
    }
    return arrange(stored, settings, dtype, folder);
  });
}
