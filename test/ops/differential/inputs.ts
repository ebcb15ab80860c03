/** Seeded inputs, and the views that they are passed as. */
import { Tensor, type DType, type DeviceName } from "node-kernels";

export const FLOATS: DType[] = ["float32", "float16", "bfloat16", "float64"];
export const INTEGERS: DType[] = ["int8", "int16", "int32", "int64", "uint8"];

/**
 * How an input lies in memory. `transposed` reverses the order of the strides, `strided` uses every other element
 * of the last dimension, `padded` leaves a gap after each row, and `offset` starts one element into its memory.
 */
export const VIEWS = ["contiguous", "transposed", "strided", "padded", "offset"] as const;
export type View = (typeof VIEWS)[number];

export interface Input {
  shape: readonly number[];
  /** float32 by default. */
  dtype?: DType;
  view?: View;
  /** The row-major values. Without them, values are drawn evenly from `range`. */
  values?: ArrayLike<number> | readonly bigint[];
  /** From the first number up to, but not including, the second. By default [-4, 4], or [-100, 100] for integers. */
  range?: [number, number];
  /** The share of a float input's values that are NaN, infinite or zero of either sign. */
  specials?: number;
}

/** A small seeded generator (Mulberry32), for choosing cases as well as values. */
export class Random {
  constructor(private state: number) {}

  /** In [0, 1). */
  next(): number {
    this.state = (this.state + 0x6d2b79f5) | 0;
    let bits = Math.imul(this.state ^ (this.state >>> 15), this.state | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  }

  /** From `least` to `most`, both included. */
  int(least: number, most: number): number {
    return least + Math.floor(this.next() * (most - least + 1));
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.int(0, choices.length - 1)]!;
  }

  shape(rank: number, sizes: readonly number[] = [1, 2, 3, 4, 5, 8, 17]): number[] {
    return Array.from({ length: rank }, () => this.pick(sizes));
  }
}

const SPECIALS = [NaN, Infinity, -Infinity, 0, -0];
const count = (shape: readonly number[]) => shape.reduce((product, size) => product * size, 1);

function defaultRange(dtype: DType): [number, number] {
  if (dtype.includes("float")) return [-4, 4];
  return dtype === "bool" ? [0, 2] : [dtype.startsWith("u") ? 0 : -100, 100];
}

/** A contiguous CPU tensor with the input's values. */
export function generate(input: Input, random: Random): Tensor {
  const { shape, dtype = "float32", values, specials = 0 } = input;
  if (count(shape) === 0) return Tensor.empty(shape, { dtype, device: "cpu" });
  if (values) return Tensor.from(Array.from(values), { shape, dtype, device: "cpu" });
  const [low, high] = input.range ?? defaultRange(dtype);
  const isFloat = dtype.includes("float");
  const drawn = new Float64Array(count(shape)).map(() => {
    const value = low + random.next() * (high - low);
    if (!isFloat) return Math.floor(value);
    return specials > 0 && random.next() < specials ? random.pick(SPECIALS) : value;
  });
  return Tensor.from(drawn, { shape, dtype, device: "cpu" });
}

/** A tensor that lies in memory as `view` says. The memory around its elements holds ones. */
export function emptyView(shape: readonly number[], dtype: DType, device: DeviceName, view?: View): Tensor {
  const ones = (sizes: readonly number[]) => Tensor.empty(sizes, { dtype, device }).fill(1);
  if (view === "offset")
    return ones([count(shape) + 1])
      .slice(0, 1)
      .reshape(shape);
  if (shape.length === 0) return ones(shape);
  const [outer, last] = [shape.slice(0, -1), shape.at(-1)!];
  if (view === "transposed") return ones(shape.toReversed()).permute(shape.map((_, i) => i).reverse());
  if (view === "strided") return ones([...outer, 2 * last]).slice(-1, 0, Infinity, 2);
  return view === "padded" ? ones([...outer, last + 8]).slice(-1, 0, last) : ones(shape);
}

/** Copies `source` to a device, laid out as `view` says. */
export const place = (source: Tensor, device: DeviceName, view?: View): Tensor =>
  emptyView(source.shape, source.dtype, device, view).copyFrom(source.to(device));
