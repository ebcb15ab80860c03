import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { HashCache, mixHash } from "../../base/hash-cache.js";
import { MAX_DIMENSIONS } from "../native/shared-constants.js";
import type { DTypeInfo } from "./dtype.js";

export type Shape = readonly number[];

export { MAX_DIMENSIONS };
const MAX_INTERNED = 4096;

export const formatShape = (shape: readonly (number | string)[]): string => `[${shape.join(", ")}]`;

export function sameShape(a: Shape, b: Shape): boolean {
  if (a.length !== b.length) return false;
  for (let i = 0; i < a.length; i++) if (a[i] !== b[i]) return false;
  return true;
}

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
  static readonly #interned = new HashCache<Layout>(MAX_INTERNED);

  /** Contiguous unless `strides` are given. `device` is an ordinal. */
  static of(
    device: number,
    dtype: DTypeInfo,
    shape: Shape,
    strides: Shape = contiguousStrides(shape),
  ): Layout {
    let hash = mixHash(dtype.key, device << 16);
    for (let i = 0; i < shape.length; i++) hash = mixHash(mixHash(hash, shape[i]!), strides[i]!);
    for (const layout of this.#interned.bucket(hash)) {
      if (layout.#matches(device, dtype, shape, strides)) return layout;
    }
    const layout = new Layout(device, dtype, shape, strides, hash);
    this.#interned.add(hash, layout);
    return layout;
  }

  readonly shape: Shape;
  /** In elements. */
  readonly strides: Shape;
  readonly numel: number;
  readonly bytes: number;
  readonly isContiguous: boolean;
  /** Whether a dimension repeats the same memory, as after `expand`. */
  readonly isExpanded: boolean;
  /** The bytes touched, relative to the first element; `end` is exclusive. */
  readonly span: { readonly start: number; readonly end: number };
  /** As the frame carries it: the dtype's key, the number of dimensions, the shape and the strides. */
  readonly encoded: readonly number[];

  private constructor(
    readonly device: number,
    readonly dtype: DTypeInfo,
    shape: Shape,
    steps: Shape,
    /** Equal for equal layouts. */
    readonly hash: number,
  ) {
    const packed = contiguousStrides(shape);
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
    this.isExpanded = !this.isContiguous && shape.some((size, dim) => size > 1 && steps[dim] === 0);
    this.span = { start, end };
    this.encoded = [dtype.key, shape.length].concat(shape, steps);
  }

  #matches(device: number, dtype: DTypeInfo, shape: Shape, strides: Shape): boolean {
    // V8 reads `encoded` faster than the frozen arrays.
    const { encoded } = this;
    const rank = shape.length;
    if (this.device !== device || this.dtype !== dtype || encoded[1] !== rank) return false;
    for (let i = 0; i < rank; i++) {
      if (encoded[2 + i] !== shape[i] || encoded[2 + rank + i] !== strides[i]) return false;
    }
    return true;
  }

  /** The contiguous layout of this shape. */
  packed(dtype = this.dtype, device = this.device): Layout {
    return Layout.of(device, dtype, this.shape);
  }
}

/** Refuses an array that does not have one value for each element of the shape. */
export function checkLength(shape: Shape, { length }: ArrayLike<unknown>): void {
  const count = countElements(shape);
  if (count !== length) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `Shape ${formatShape(shape)} has ${count} elements, but the array has ${length}.`,
    );
  }
}
