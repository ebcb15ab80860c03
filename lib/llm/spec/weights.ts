/** Where a model's weights come from, whatever the file format. */
import type { QuantizedMatrix } from "../../ops/quantized/matrix.js";
import type { DeviceName } from "../../runtime/device/device.js";
import type { Shape } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { Cut } from "./cut.js";

export type Weight = Tensor | QuantizedMatrix;

export interface StoredWeight {
  /** Of the values, however they are packed. */
  readonly shape: Shape;
  /** The dtype, or the quantised format. */
  readonly format: string;
  /** What it takes once it is loaded. */
  readonly bytes: number;
  /** For a quantised matrix: its rows can be cut only at multiples of this. */
  readonly blockColumns?: number;
}

/**
 * A source shows its tensors as a plain checkpoint of `transformers` would: with the same names, less the `model.`
 * prefix, and with the same shapes, row order and meaning. Each expert's matrices are tensors of their own, such as
 * `layers.0.mlp.experts.7.up_proj.weight`.
 */
export interface WeightSource {
  /** The file or folder, for messages. */
  readonly location: string;
  readonly tensors: ReadonlyMap<string, StoredWeight>;
  /** Only a matrix may come back quantised. The caller disposes of the result. */
  load(name: string, device: DeviceName, cut?: Cut): Promise<Weight>;
  close(): Promise<void>;
}

/** Called after each read, with counts of bytes. It may throw to stop the load. */
export type OnLoad = (loaded: number, total: number) => void;
