/** Matrices whose weights stay packed in memory. cuda/formats has the code that unpacks each format. */
import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import type { Argument } from "../../kernel/op.js";
import type { Parameter } from "../../kernel/signature.js";
import { CPU, resolveDevice, type DeviceName } from "../../runtime/device/device.js";
import { WEIGHT_FORMATS } from "../../runtime/native/kernel-constants.js";
import { dtypeInfo } from "../../runtime/tensor/dtype.js";
import { assertShape, formatShape, Layout, type Shape } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import * as views from "../../runtime/tensor/views.js";
import { BAND_ROWS, toBands, toRows } from "./bands.js";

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

  /** @internal Whether the `bytes` of these matrices, end to end, are those of one matrix with all of their rows. */
  static canJoin(parts: readonly QuantizedMatrix[]): boolean {
    const [first] = parts;
    return parts.every(
      (part) =>
        part.format === first!.format &&
        part.groupSize === first!.groupSize &&
        !part.order &&
        part.shape[0] % part.#rowsInLine === 0,
    );
  }

  /** @internal The weights in one block. */
  static blockColumns(format: QuantizedFormat): number {
    return SIZES[format][0];
  }

  readonly format: QuantizedFormat;
  readonly groupSize: number | undefined;
  /** @internal On the CPU `[rows, rowBytes]`. On a GPU `[bands, bandBytes]`, as cuda/formats/tiles.h describes. */
  readonly bytes: Tensor;
  /** @internal Kernels follow it unchecked, so only the constructor may fill it. */
  order: Tensor | undefined;
  /** @internal That of the unpacked values. */
  readonly layout: Layout;

  /** On the CPU this shares the memory of contiguous `bytes`, and on a GPU it reorders a copy. Each is disposed of separately. */
  constructor(bytes: Tensor, options: QuantizedMatrixOptions);
  /** @internal Takes over bytes that already lie as their device needs. */
  constructor(bytes: Tensor, options: QuantizedMatrixOptions, isLaidOut: true);
  constructor(bytes: Tensor, options: QuantizedMatrixOptions, isLaidOut = false) {
    if (!(bytes instanceof Tensor) || bytes.dtype !== "uint8")
      throw invalidArgument("bytes", "a uint8 Tensor", bytes);
    checkOptions("QuantizedMatrix", options, OPTIONS);
    const { format, shape, groupSize, columnOrder } = options;
    assertShape(shape);
    if (shape.length !== 2) throw invalidArgument("shape", "[rows, columns]", shape);
    const [rows, columns] = shape as [number, number];
    const rowBytes = QuantizedMatrix.rowBytes(format, columns, groupSize);
    if (!isLaidOut && bytes.numel !== rows * rowBytes) {
      throw new KernelError(
        "SHAPE_MISMATCH",
        `A ${format} matrix of shape ${formatShape(shape)} takes ${rows * rowBytes} bytes, but got ${bytes.numel}.`,
      );
    }
    const order = columnOrder === undefined ? undefined : checkedOrder(columnOrder, columns);
    this.format = format;
    this.groupSize = groupSize;
    this.layout = Layout.of(bytes.layout.device, dtypeInfo("float32"), shape);
    this.order = order && Tensor.from(order, { device: bytes.device });
    this.bytes = isLaidOut ? bytes : this.#layOut(bytes, rows);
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

  /** Some rows, as `Tensor.slice` gives. It is a view, unless on a GPU it does not start at a multiple of 8. */
  slice(dim: 0, start = 0, end = Infinity): QuantizedMatrix {
    if (dim !== 0) throw invalidArgument("dim", "0, since a quantised row cannot be split", dim);
    const [sliced, offset] = views.slice(this.layout, 0, start, end, 1);
    const [first, count] = [offset / (this.shape[1] * this.layout.dtype.bytes), sliced.shape[0]!];
    const unit = this.#rowsInLine;
    const skipped = first % unit;
    const bytes = this.bytes.slice(0, (first - skipped) / unit, Math.ceil((first + count) / unit));
    const view = this.over(bytes, skipped + count);
    if (skipped === 0) return view;
    using covering = view;
    using rows = covering.#rows();
    using wanted = rows.slice(0, skipped);
    return this.#ofRows(wanted);
  }

  /** On another device, still packed; a view if it is already there. */
  to(device: DeviceName): QuantizedMatrix {
    if (resolveDevice(device) === this.layout.device) return this.slice(0);
    using rows = this.#rows();
    using moved = rows.to({ device });
    return this.#ofRows(moved);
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

  /** How many of the matrix's rows one row of `bytes` holds. */
  get #rowsInLine(): number {
    return this.layout.device === CPU ? 1 : BAND_ROWS;
  }

  get #rowBytes(): number {
    return QuantizedMatrix.rowBytes(this.format, this.shape[1], this.groupSize);
  }

  /** The rows as the format has them. */
  #rows(): Tensor {
    return this.layout.device === CPU ? this.bytes.slice(0) : toRows(this.bytes, this, this.#rowBytes);
  }

  #layOut(bytes: Tensor, count: number): Tensor {
    using contiguous = bytes.contiguous();
    using rows = contiguous.reshape([count, this.#rowBytes]);
    return rows.layout.device === CPU ? rows.slice(0) : toBands(rows, this);
  }

  #ofRows(rows: Tensor): QuantizedMatrix {
    return this.over(this.#layOut(rows, rows.shape[0]!), rows.shape[0]!);
  }

  /** @internal A matrix like this one, which takes over `bytes`. Those already lie as their device needs. */
  over(bytes: Tensor, rows: number): QuantizedMatrix {
    const { format, groupSize } = this;
    const options = { format, groupSize, shape: [rows, this.shape[1]] };
    const matrix = new QuantizedMatrix(bytes, options, true);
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
export function packedArguments(
  weight: Tensor | QuantizedMatrix | undefined,
): [Argument, number, number, Argument] {
  if (!(weight instanceof QuantizedMatrix))
    return [weight ?? null, WEIGHT_FORMATS[(weight?.dtype ?? "float32") as "float32"], 0, null];
  return [
    weight.bytes,
    WEIGHT_FORMATS[weight.format],
    weight.groupSize ?? weight.shape[1],
    weight.order ?? null,
  ];
}
