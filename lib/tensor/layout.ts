import { invalidArgument } from "../arguments.js";
import { KernelError } from "../errors.js";
import type { DTypeInfo } from "./dtype.js";

export type Shape = readonly number[];

export const MAX_DIMENSIONS = 8;
const MAX_INTERNED = 4096;

export const formatShape = (shape: readonly (number | string)[]): string => `[${shape.join(", ")}]`;

export const sameShape = (a: Shape, b: Shape): boolean =>
  a.length === b.length && a.every((size, i) => size === b[i]);

export const countElements = (shape: Shape): number => shape.reduce((count, size) => count * size, 1);

export function assertShape(shape: unknown): asserts shape is Shape {
  const isSize = (size: unknown) => Number.isSafeInteger(size) && (size as number) >= 0;
  if (
    !Array.isArray(shape) ||
    shape.length > MAX_DIMENSIONS ||
    shape.findIndex((size) => !isSize(size)) >= 0
  ) {
    throw invalidArgument("shape", `an array of up to ${MAX_DIMENSIONS} non-negative integers`, shape);
  }
}

function contiguousStrides(shape: Shape): number[] {
  const strides = shape.map(() => 1);
  for (let i = shape.length - 2; i >= 0; i--) strides[i] = strides[i + 1]! * Math.max(shape[i + 1]!, 1);
  return strides;
}

/**
 * Everything about a tensor but its memory. Equal layouts are nearly always the same object, so an op that
 * has checked one recognises it again with `===`.
 */
export class Layout {
  static readonly #interned = new Map<string, Layout>();
  static #latest: Layout | undefined;

  /** Contiguous unless `strides` are given. `device` is an ordinal. */
  static of(device: number, dtype: DTypeInfo, shape: Shape, strides?: Shape): Layout {
    const latest = this.#latest;
    if (!strides && latest?.dtype === dtype && latest.device === device && sameShape(latest.shape, shape)) {
      return latest;
    }
    const key = `${device} ${dtype.key} ${shape.join()} ${(strides ?? contiguousStrides(shape)).join()}`;
    let layout = this.#interned.get(key);
    if (!layout) {
      if (this.#interned.size >= MAX_INTERNED) this.#interned.clear();
      this.#interned.set(key, (layout = new Layout(device, dtype, shape, strides)));
    }
    if (!strides) this.#latest = layout;
    return layout;
  }

  readonly shape: Shape;
  /** In elements. */
  readonly strides: Shape;
  readonly numel: number;
  readonly bytes: number;
  readonly isContiguous: boolean;
  /** The bytes touched, relative to the first element; `end` is exclusive. */
  readonly span: { readonly start: number; readonly end: number };
  /** As the frame carries it. */
  readonly encoded: readonly number[];

  private constructor(
    readonly device: number,
    readonly dtype: DTypeInfo,
    shape: Shape,
    strides: Shape | undefined,
  ) {
    const packed = contiguousStrides(shape);
    const steps = strides ?? packed;
    this.shape = Object.freeze([...shape]);
    this.strides = Object.freeze([...steps]);
    this.numel = countElements(shape);
    this.bytes = this.numel * dtype.bytes;
    let [isSafe, isPacked, start, end] = [Number.isSafeInteger(this.bytes), true, 0, dtype.bytes];
    for (let i = 0; i < shape.length; i++) {
      const reach = (shape[i]! - 1) * steps[i]! * dtype.bytes;
      start += Math.min(reach, 0);
      end += Math.max(reach, 0);
      isSafe &&= Number.isSafeInteger(steps[i]);
      isPacked &&= shape[i] === 1 || steps[i] === packed[i];
    }
    if (!isSafe)
      throw new KernelError("OUT_OF_MEMORY", `No device can hold a tensor of shape ${formatShape(shape)}.`);
    this.isContiguous = this.numel === 0 || isPacked;
    this.span = { start, end };
    this.encoded = [dtype.key, shape.length].concat(shape, steps);
  }

  /** The contiguous layout of this shape. */
  packed(dtype = this.dtype, device = this.device): Layout {
    return Layout.of(device, dtype, this.shape);
  }
}
