/** Joins the tensors of each quantised layer into one `QuantizedMatrix`. The host holds one layer's at a time. */
import { KernelError, messageOf } from "../../base/errors.js";
import { QuantizedMatrix } from "../../ops/quantized/matrix.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { formatShape } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { cutBytes, shapeAfter, type Cut } from "../spec/cut.js";
import type { StoredWeight, Weight, WeightSource } from "../spec/weights.js";

/** The stored tensors of one layer, by the last word of their names. */
export class Layer {
  constructor(
    private readonly raw: WeightSource,
    readonly name: string,
  ) {}

  find(part: string): StoredWeight | undefined {
    return this.raw.tensors.get(`${this.name}.${part}`);
  }

  /** The shape of a part that must be there. `fits` says whether it agrees with the layer's other parts. */
  shape(part: string, dtypes: RegExp, fits: (shape: readonly number[]) => boolean): [number, number] {
    const stored = this.find(part);
    const subject = `The checkpoint in ${this.raw.location}`;
    if (!stored) throw new KernelError("INVALID_FILE", `${subject} has no tensor "${this.name}.${part}".`);
    const { format, shape } = stored;
    if (dtypes.test(format) && !shape.includes(0) && fits(shape)) return [shape[0] ?? 1, shape[1] ?? 1];
    throw new KernelError(
      "INVALID_FILE",
      `${subject} has "${this.name}.${part}" as ${format} ${formatShape(shape)}, which does not suit its quantization_config.`,
    );
  }

  /** A part's values, after `view` has rearranged them. */
  async read<Values>(part: string, view = (tensor: Tensor): Tensor => tensor.reshape([-1])): Promise<Values> {
    using stored = (await this.raw.load(`${this.name}.${part}`, "cpu")) as Tensor;
    using viewed = view(stored);
    return (await viewed.toArray()) as Values;
  }
}

/** A matrix's values, each array with one row after another. */
export interface Rows {
  readonly codes: Uint8Array | Int32Array;
  /** One for each group. */
  readonly scales: Float32Array;
  readonly zeros?: Uint8Array;
  readonly columnOrder?: Int32Array;
}

export interface PackedMatrix {
  readonly format: "FP8" | "INT4" | "INT8";
  readonly shape: [rows: number, columns: number];
  readonly groupSize: number;
  /** The stored tensors that it stands for. */
  readonly parts: readonly string[];
  read(): Promise<Rows>;
}

/** One way to store a matrix. It gives undefined for a layer that is not stored in that way. */
export type Packing = (layer: Layer) => PackedMatrix | undefined;

/** These serve only to round activations and the KV cache, which keep their full precision here. */
const ACTIVATION_SCALES = /\.((input|output|activation|k|v|kv|q|prob)_scale|(input|output)_zero_point)$/;
const VISION = /(^|\.)(visual|vision_\w+|multi_modal_projector)\./;
const QUANTIZED_PART = /_scale(_\w+)?$|_zero_point$|_packed$|\.(qweight|qzeros|scales)$/;

const bytesOf = ({ buffer, byteOffset, byteLength }: ArrayBufferView) =>
  new Uint8Array(buffer, byteOffset, byteLength);

/** Lays the arrays' rows side by side. */
function joinRows(arrays: readonly Uint8Array[], rows: number): Uint8Array {
  const joined = new Uint8Array(arrays.reduce((sum, { length }) => sum + length, 0));
  for (let row = 0, at = 0; row < rows; row++) {
    for (const array of arrays) {
      const width = array.length / rows;
      joined.set(array.subarray(row * width, (row + 1) * width), at);
      at += width;
    }
  }
  return joined;
}

/** Cuts a matrix's codes, and the arrays that have a value for each group. A group that is a whole row stays whole. */
function cutArrays(
  arrays: Uint8Array[],
  { format, shape, groupSize }: PackedMatrix,
  cut?: Cut,
): Uint8Array[] {
  if (!cut) return arrays;
  if (cut.dim === 0) return arrays.map((array) => cutBytes(array, shape, cut));
  const [codes, ...ofGroups] = arrays;
  const cutGroups = (array: Uint8Array) =>
    groupSize < shape[1] ? cutBytes(array, shape, cut, groupSize) : array;
  return [cutBytes(codes!, shape, cut, QuantizedMatrix.blockColumns(format)), ...ofGroups.map(cutGroups)];
}

export class PackedWeights implements WeightSource {
  readonly location: string;
  readonly tensors: Map<string, StoredWeight>;
  readonly #matrices = new Map<string, PackedMatrix>();

  constructor(
    private readonly raw: WeightSource,
    packings: readonly Packing[],
    /** The names of the model's parameters. */
    private readonly wanted: ReadonlySet<string>,
  ) {
    this.location = raw.location;
    this.tensors = new Map(
      [...raw.tensors].filter(([name]) => !ACTIVATION_SCALES.test(name) && !VISION.test(name)),
    );
    for (const name of new Set([...this.tensors.keys()].map((name) => name.replace(/\.\w+$/, "")))) {
      const layer = new Layer(raw, name);
      const matrix = packings.reduce<PackedMatrix | undefined>(
        (found, read) => found ?? read(layer),
        undefined,
      );
      if (matrix) this.#add(name, matrix);
    }
    for (const [name, { format }] of this.tensors) {
      if (QUANTIZED_PART.test(name) || format.startsWith("float8"))
        throw this.#unsupported(`"${name}" (${format})`, "it is no part of a matrix of that scheme");
    }
  }

  #unsupported(found: string, reason: string): KernelError {
    const message = `The quantised checkpoint in ${this.location} has ${found}, which cannot run: ${reason}`;
    return new KernelError("UNSUPPORTED_MODEL", message.replace(/\.?$/, "."));
  }

  #add(layer: string, matrix: PackedMatrix): void {
    const { format, shape, groupSize, parts } = matrix;
    const name = `${layer}.weight`;
    for (const part of parts) this.tensors.delete(`${layer}.${part}`);
    try {
      this.tensors.set(name, {
        shape,
        format,
        bytes: shape[0] * QuantizedMatrix.rowBytes(format, shape[1], groupSize),
        blockColumns: groupSize < shape[1] ? groupSize : QuantizedMatrix.blockColumns(format),
      });
    } catch (error) {
      throw this.#unsupported(`"${name}" of shape ${formatShape(shape)}`, messageOf(error));
    }
    this.#matrices.set(name, matrix);
    // AutoGPTQ gave every projection a bias, of zeros where the model has none. `load` checks that.
    if (!this.wanted.has(`${layer}.bias`)) this.tensors.delete(`${layer}.bias`);
  }

  async #checkHiddenBias(layer: Layer): Promise<void> {
    const name = `${layer.name}.bias`;
    if (!layer.find("bias") || this.tensors.has(name)) return;
    if ((await layer.read<Float32Array>("bias")).some((value) => value !== 0))
      throw this.#unsupported(`"${name}"`, "its config has no place for a bias there");
  }

  async load(name: string, device: DeviceName, cut?: Cut): Promise<Weight> {
    const matrix = this.#matrices.get(name);
    if (!matrix) return this.raw.load(name, device, cut);
    await this.#checkHiddenBias(new Layer(this.raw, name.replace(/\.weight$/, "")));
    const { codes, scales, zeros, columnOrder } = await matrix.read();
    if (columnOrder && cut?.dim === 1)
      throw this.#unsupported(
        `"${name}" in activation order`,
        "its groups cannot be split over several ranks",
      );
    const arrays = cutArrays([codes, scales, ...(zeros ? [zeros] : [])].map(bytesOf), matrix, cut);
    const shape = shapeAfter(matrix.shape, cut);
    const groupSize = matrix.groupSize < matrix.shape[1] ? matrix.groupSize : shape[1];
    using bytes = Tensor.from(joinRows(arrays, shape[0]!), { device });
    return new QuantizedMatrix(bytes, { format: matrix.format, shape, groupSize, columnOrder });
  }

  close(): Promise<void> {
    return this.raw.close();
  }
}
