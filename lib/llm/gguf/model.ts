/** Makes a GGUF model look like a plain `transformers` checkpoint. */
import { formatShape } from "../../runtime/tensor/layout.js";
import type { WeightSource } from "../spec/weights.js";
import { architectureOf, configOf, generationConfigOf } from "./config.js";
import { shardsOf } from "./files.js";
import { readHeader, type Header } from "./header.js";
import { placeTensors } from "./layout.js";
import { ROPE_TENSORS, type RopeFactors } from "./rope.js";
import { isQuantized, storedTensors, type StoredTensor } from "./stored.js";
import { GgufWeights, readValues } from "./weights.js";

const MAX_ROPE_FACTORS = 1024;

export interface GgufModel {
  /** What config.json would hold. */
  readonly config: Record<string, unknown>;
  /** What generation_config.json would hold. */
  readonly generationConfig: Record<string, unknown>;
  readonly weights: WeightSource;
  /** For `Tokenizer.read`. */
  readonly tokenizerPath: string;
}

/** Makes every check that the headers allow. `valuesOf` reads the few tensors that belong in the config. */
export async function inspectModel(
  headers: readonly Header[],
  valuesOf: (tensor: StoredTensor) => Promise<Float32Array>,
) {
  const { metadata } = headers[0]!;
  const { architecture } = architectureOf(metadata);
  const stored = storedTensors(headers);
  const factors: RopeFactors = {};
  for (const [field, name] of Object.entries(ROPE_TENSORS)) {
    const tensor = stored.get(name);
    if (!tensor) continue;
    const { shape, format } = tensor;
    if (isQuantized(format) || shape.length !== 1 || shape[0]! > MAX_ROPE_FACTORS)
      throw metadata.invalid(`tensor "${name}" is ${format} ${formatShape(shape)}`);
    factors[field as keyof RopeFactors] = [...(await valuesOf(tensor))];
  }
  const config = configOf(metadata, stored, factors);
  const tensors = placeTensors(stored, config, architecture, metadata);
  return { config, generationConfig: generationConfigOf(metadata), tensors };
}

/** `path` is the model's file, or any of its shards. */
export async function openGguf(path: string): Promise<GgufModel> {
  const paths = shardsOf(path);
  const headers = [];
  for (const shard of paths) headers.push(await readHeader(shard));
  const { tensors, ...configs } = await inspectModel(headers, (tensor) => readValues(paths, tensor));
  return { ...configs, weights: new GgufWeights(paths, tensors), tokenizerPath: paths[0]! };
}
