/** Matrices whose weights stay packed in memory. cuda/formats has the code that unpacks each format. */
import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import type { Argument } from "../../kernel/op.js";
import type { Parameter } from "../../kernel/signature.js";
import type { DeviceName } from "../../runtime/device/device.js";
import { WEIGHT_FORMATS } from "../../runtime/native/kernel-constants.js";
import { dtypeInfo } from "../../runtime/tensor/dtype.js";
import { assertShape, formatShape, Layout, type Shape } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";

/** The weights and the bytes in a block. The formats with a group size also have bytes for each group. */
const SIZES = {
  Q8_0: [32, 34],
  Q4_0: [32, 18],
  Q4_1: [32, 20],
  Q5_0: [32, 22],
  Q5_1: [32, 24],
  Q4_K: [256, 144],
  Q5_K: [256, 176],
  Q6_K: [256, 210],
  IQ4_NL: [32, 18],
  IQ4_XS: [256, 136],
  FP8: [32, 32, 4],
  INT4: [32, 16, 5],
  INT8: [32, 32, 5],
} satisfies Record<string, Sizes>;
type Sizes = [blockWeights: number, blockBytes: number, groupBytes?: number];

export type QuantizedFormat = keyof typeof SIZES;
export const QUANTIZED_FORMATS = Object.freeze(Object.keys(SIZES) as QuantizedFormat[]);

/** `Groups` in cuda/formats/grouped.h divides exactly up to here. */
const MAX_COLUMNS = 2 ** 25;

export interface QuantizedMatrixOptions {
  format: QuantizedFormat;
  /** `[rows, columns]`, which `linear` reads as `[outputs, inputs]`. */
  shape: Shape;
  /** For FP8, INT4 and INT8: the columns that share a scale. By default, a whole row. */
  groupSize?: number;
  /** A permutation: stored column `j` is column `columnOrder[j]` of the matrix. */
  columnOrder?: Int32Array | readonly number[];
}

const OPTIONS = ["format", "shape", "groupSize", "columnOrder"];

function checkMultiple(name: string, value: number, step: number): void {
  if (!Number.isInteger(value) || value <= 0 || value > MAX_COLUMNS || value % step !== 0)
    throw invalidArgument(name, `a multiple of ${step}, from ${step} to ${MAX_COLUMNS}`, value);
}

function checkedOrder(order: Int32Array | readonly number[], columns: number): Int32Array {
  const sorted = order?.length === columns ? Array.from(order).sort((a, b) => a - b) : undefined;
  if (!sorted?.every((column, index) => column === index))
    throw invalidArgument("columnOrder", `an array with each of 0 to ${columns - 1} once`, order);
  return Int32Array.from(order);
}

/** A matrix of quantised weights, for `linear`, `embedding` and `dequantize`. docs/ops.md gives the byte layouts. */
export class QuantizedMatrix implements Disposable {
  /** The bytes of one row. Throws if the format cannot hold that many columns. */
  static rowBytes(format: QuantizedFormat, columns: number, groupSize?: number): number {
    if (!QUANTIZED_FORMATS.includes(format))
      throw invalidArgument("format", `one of ${QUANTIZED_FORMATS.join(", ")}`, format);
    const [blockWeights, blockBytes, groupBytes = 0]: Sizes = SIZES[format];
    checkMultiple(`The number of columns in ${format}`, columns, blockWeights);
    if (groupSize !== undefined) {
      if (groupBytes === 0) throw invalidArgument("groupSize", `left out for ${format}`, groupSize);
      checkMultiple("groupSize", groupSize, blockWeights);
    }
    return (columns / blockWeights) * blockBytes + Math.ceil(columns / (groupSize ?? columns)) * groupBytes;
  }

  readonly format: QuantizedFormat;
  readonly groupSize: number | undefined;
  /** The packed rows: `[rows, rowBytes]`. */
  readonly bytes: Tensor<"uint8">;
  /** @internal Kernels follow it unchecked, so only the constructor may fill it. */
  order: Tensor | undefined;
  /** @internal That of the unpacked values. */
  readonly layout: Layout;

  /** Shares the memory of `bytes` if that is contiguous. The two are disposed of separately. */
  constructor(bytes: Tensor, options: QuantizedMatrixOptions) {
    if (!(bytes instanceof Tensor) || bytes.dtype !== "uint8")
      throw invalidArgument("bytes", "a uint8 Tensor", bytes);
    checkOptions("QuantizedMatrix", options, OPTIONS);
    const { format, shape, groupSize, columnOrder } = options;
    assertShape(shape);
    if (shape.length !== 2) throw invalidArgument("shape", "[rows, columns]", shape);
    const [rows, columns] = shape as [number, number];
    const rowBytes = QuantizedMatrix.rowBytes(format, columns, groupSize);
    if (bytes.numel !== rows * rowBytes) {
      throw new KernelError(
        "SHAPE_MISMATCH",
        `A ${format} matrix of shape ${formatShape(shape)} takes ${rows * rowBytes} bytes, but got ${bytes.numel}.`,
      );
    }
    const order = columnOrder === undefined ? undefined : checkedOrder(columnOrder, columns);
    using contiguous = bytes.contiguous();
    this.format = format;
    this.groupSize = groupSize;
    this.layout = Layout.of(bytes.layout.device, dtypeInfo("float32"), shape);
    this.order = order && Tensor.from(order, { device: bytes.device });
    this.bytes = contiguous.reshape([rows, rowBytes]) as Tensor<"uint8">;
  }

  get shape(): readonly [rows: number, columns: number] {
    return this.layout.shape as [number, number];
  }

  get device(): DeviceName {
    return this.bytes.device;
  }

  get disposed(): boolean {
    return this.bytes.disposed;
  }

  /** A view of some rows, as `Tensor.slice` gives. Only dimension 0 can be sliced. */
  slice(dim: 0, start?: number, end?: number): QuantizedMatrix {
    if (dim !== 0) throw invalidArgument("dim", "0, since a quantised row cannot be split", dim);
    using rows = this.bytes.slice(0, start, end);
    return this.#over(rows);
  }

  /** On another device, still packed; a view if it is already there. */
  to(device: DeviceName): QuantizedMatrix {
    using moved = this.bytes.to({ device });
    return this.#over(moved);
  }

  dispose(): void {
    this.bytes.dispose();
    this.order?.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  toString(): string {
    return `QuantizedMatrix(${this.format} ${formatShape(this.shape)} on ${this.device})`;
  }

  /** A matrix like this one, with other rows. */
  #over(bytes: Tensor): QuantizedMatrix {
    const { format, groupSize } = this;
    const matrix = new QuantizedMatrix(bytes, { format, groupSize, shape: [bytes.shape[0]!, this.shape[1]] });
    matrix.order = this.order?.to(bytes.device);
    return matrix;
  }
}

/** The parameters through which a built-in op takes a weight in any format. `data` describes its bytes or floats. */
export const packedParameters = (data: Parameter): Parameter[] => [
  data,
  { name: `${data.name}Format`, type: "int" },
  { name: `${data.name}GroupSize`, type: "int" },
  { name: `${data.name}ColumnOrder`, type: "tensor", optional: true },
];

/** The arguments for `packedParameters`. A tensor is float32, float16 or bfloat16. */
export function packedArguments(weight: Tensor | QuantizedMatrix | undefined): Argument[] {
  if (!(weight instanceof QuantizedMatrix))
    return [weight ?? null, WEIGHT_FORMATS[(weight?.dtype ?? "float32") as "float32"], 0, null];
  return [
    weight.bytes,
    WEIGHT_FORMATS[weight.format],
    weight.groupSize ?? weight.shape[1],
    weight.order ?? null,
  ];
}
