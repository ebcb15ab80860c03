/* eslint-disable @typescript-eslint/no-unsafe-return -- The helpers give plain tensors, and these methods type them. */
/* eslint-disable prefer-rest-params -- A rest parameter would make the types allow the arguments that are refused. */
import { inspect } from "node:util";
import { checkOptions, invalidArgument, refuseExtra } from "../../base/arguments.js";
import { deviceName, isDeviceName, resolveDevice, type DeviceName } from "../device/device.js";
import { KernelError } from "../../base/errors.js";
import { hooks, native, type Handle } from "../native/binding.js";
import * as frame from "../native/frame.js";
import {
  fromBytes,
  fromData,
  newLayout,
  randomNormal,
  TENSOR_OPTIONS,
  type TensorOptions,
} from "./create.js";
import { dtypeInfo, dtypeOfArray, dtypeOfKey, type DType, type TypedArray } from "./dtype.js";
import { formatTensor } from "./format.js";
import { allocate, beginFrame, build, putExported, view } from "./internals.js";
import { assertShape, checkLength, formatShape, Layout, sameShape, type Shape } from "./layout.js";
import type { NestedArray } from "./nested.js";
import { readIntoArray, readItem, readList } from "./read.js";
import { addToScope } from "./scope.js";
import { Storage } from "./storage.js";
import { copyBetween, copyFromArray, copyOf } from "./transfer.js";
import type {
  AnyDType,
  ArrayOf,
  DTypeAfter,
  DTypeOfData,
  Inferred,
  NameOf,
  NestedList,
  ScalarOf,
} from "./typing.js";
import * as views from "./views.js";

export type { TensorOptions };

/** Owns a DLPack tensor until an addon, or `Tensor.fromDLPack`, takes it. See `include/node_kernels/dlpack.h`. */
export type DLPackCapsule = Handle<"dlpack">;

/** A plain object that `postMessage` and `workerData` can carry, for `Tensor.fromShared` in another thread. */
export interface SharedTensor<D extends DType = AnyDType> {
  readonly dtype: D;
  readonly ticket: number;
}

const USE_VALUES = "Use its values instead, from `await tensor.toArray()`.";
const OPAQUE = Symbol(
  `A Tensor cannot be compared, cloned or sent to another thread. ${USE_VALUES} A worker can also take \`tensor.share()\`.`,
);
let lastId = 0;
declare const dtypeInType: unique symbol;

/**
 * An n-dimensional array on the CPU or a GPU. Methods that touch a GPU only enqueue the work.
 *
 * Every method that returns a tensor returns a new object, to be disposed of separately. Memory is freed
 * with the last tensor that views it.
 *
 * `Tensor<"float32">` has its dtype in its type, which then fixes what `toArray` and `item` give. A plain `Tensor`
 * may have any dtype.
 */
export class Tensor<D extends DType = AnyDType> implements Disposable {
  /** Copies a typed array or nested arrays. Values are converted to `dtype`; use `bitcast` for raw bits. */
  static from<Data extends NestedArray | Uint8ClampedArray, D extends DType = DTypeOfData<Data>>(
    data: Data,
    options: TensorOptions<D> & { shape?: Shape } = {},
  ): Tensor<Inferred<D>> {
    return fromData(data, options);
  }

  /** Copies raw little-endian bytes, which need not be aligned. With no `shape`, the tensor has one dimension. */
  static fromBytes<D extends DType>(
    bytes: ArrayBufferLike | ArrayBufferView,
    options: TensorOptions<D> & { dtype: D; shape?: Shape },
  ): Tensor<Inferred<D>> {
    return fromBytes(bytes, options);
  }

  /** A tensor of unspecified values, float32 by default. */
  static empty<D extends DType = "float32">(
    shape: Shape,
    options: TensorOptions<D> = {},
  ): Tensor<Inferred<D>> {
    checkOptions("Tensor.empty", options, TENSOR_OPTIONS);
    return allocate(newLayout(shape, options));
  }

  static zeros<D extends DType = "float32">(
    shape: Shape,
    options: TensorOptions<D> = {},
  ): Tensor<Inferred<D>> {
    checkOptions("Tensor.zeros", options, TENSOR_OPTIONS);
    return build(newLayout(shape, options), (tensor) => tensor.fill(0));
  }

  /** Standard normal values. A seed gives the same ones each time, and the same to within rounding on any device. */
  static randn<D extends DType = "float32">(
    shape: Shape,
    options: TensorOptions<D> & { seed?: number } = {},
  ): Tensor<Inferred<D>> {
    return randomNormal(shape, options);
  }

  /** Takes the tensor out of a capsule, without a copy. */
  static fromDLPack(capsule: DLPackCapsule): Tensor {
    const tensor = native().fromDLPack(capsule) as Tensor;
    tensor.storage.isExchanged = true;
    return tensor;
  }

  /** A tensor over the memory that another thread shared. Each result of `share` can be taken once. */
  static fromShared<D extends DType = AnyDType>(shared: SharedTensor<D>): Tensor<D> {
    if (!Number.isSafeInteger(shared?.ticket))
      throw invalidArgument("shared", "a result of tensor.share()", shared);
    const tensor = native().takeShared(shared.ticket) as Tensor<D>;
    tensor.storage.isExchanged = true;
    return tensor;
  }

  /** Never set. It makes TypeScript tell tensors of different dtypes apart. */
  declare readonly [dtypeInType]?: D;
  #storage: Storage | undefined;
  /**
   * @internal Deep comparisons and `structuredClone` see only an object's own properties, and the values are not
   * among them. This one makes any two tensors differ. It wraps around so that it stays a small integer.
   */
  readonly id = (lastId = (lastId + 1) & 0x3fffffff);
  /** @internal A symbol cannot be cloned, and its text appears in that error and in a failed comparison. */
  readonly values: symbol = OPAQUE;
  /** @internal */
  readonly layout: Layout;
  /** @internal */
  readonly byteOffset: number;

  /** @internal */
  constructor(storage: Storage, layout: Layout, byteOffset: number) {
    if (!(storage instanceof Storage)) {
      throw new KernelError(
        "INVALID_ARGUMENT",
        "Make tensors with Tensor.from, Tensor.empty or Tensor.zeros, not `new`.",
      );
    }
    storage.references++;
    this.#storage = storage;
    this.layout = layout;
    this.byteOffset = byteOffset;
    addToScope(this);
  }

  get shape(): Shape {
    return this.layout.shape;
  }

  /** In elements. */
  get strides(): Shape {
    return this.layout.strides;
  }

  get dtype(): NameOf<D> {
    return this.layout.dtype.name as NameOf<D>;
  }

  get device(): DeviceName {
    return deviceName(this.layout.device);
  }

  get numel(): number {
    return this.layout.numel;
  }

  get isContiguous(): boolean {
    return this.layout.isContiguous;
  }

  get disposed(): boolean {
    return this.#storage === undefined;
  }

  /** @internal */
  get storage(): Storage {
    if (this.#storage === undefined)
      throw new KernelError("DISPOSED", `${this.toString()} has been disposed.`);
    return this.#storage;
  }

  /** @internal The address of the first element. */
  get address(): number {
    return this.storage.address + this.byteOffset;
  }

  /**
   * The values in row-major order, as they are at this point of the stream. Floats of under 32 bits come as a
   * `Float32Array`, and `bool` as a `Uint8Array`.
   */
  toArray(): Promise<ArrayOf<D>> {
    return readIntoArray(this, undefined) as Promise<ArrayOf<D>>;
  }

  /** The value of a tensor with one element: a BigInt for 64-bit integers, a boolean for `bool`, else a number. */
  item(): Promise<ScalarOf<D>> {
    return readItem(this) as Promise<ScalarOf<D>>;
  }

  /** The values that `item` would give, in nested arrays of this tensor's shape. */
  toList(): Promise<NestedList<ScalarOf<D>>> {
    return readList(this) as Promise<NestedList<ScalarOf<D>>>;
  }

  /** As `toArray`, into an array of `numel` elements, converting to its element type. */
  readInto<Target extends TypedArray | Uint8ClampedArray>(array: Target): Promise<Target> {
    return readIntoArray(this, array ?? null) as Promise<Target>;
  }

  /** Overwrites this tensor with a tensor of the same shape or a typed array of `numel` values, converting them. */
  copyFrom(source: Tensor | TypedArray | Uint8ClampedArray): this {
    if (source instanceof Tensor) {
      if (!sameShape(this.shape, source.shape)) {
        throw new KernelError(
          "SHAPE_MISMATCH",
          `Cannot copy ${source.toString()} into ${this.toString()}: the shapes differ.`,
        );
      }
      copyBetween(this, source);
    } else {
      if (!dtypeOfArray(source)) throw invalidArgument("source", "a Tensor or a typed array", source);
      checkLength(this.shape, source);
      copyFromArray(this, source as TypedArray);
    }
    return this;
  }

  /** Sets every element. */
  fill(value: number): this {
    refuseExtra(arguments, 1, "fill takes one value. For a range, use slice(dim, start, end).fill(value).");
    if (typeof value !== "number") throw invalidArgument("value", "a number", value);
    beginFrame(this, true, 2);
    frame.putFloat(value);
    native().fill();
    return this;
  }

  /** On another device, as another dtype, or both; a view if nothing changes. From a GPU to the CPU, it blocks. */
  to<Target extends DType | DeviceName | TensorOptions>(
    target: Target,
  ): Tensor<Inferred<DTypeAfter<Target, D>>> {
    refuseExtra(arguments, 1, "to takes one argument. To change both, use to({ device, dtype }).");
    const options: TensorOptions =
      typeof target !== "string" ? target : isDeviceName(target) ? { device: target } : { dtype: target };
    checkOptions("to", options, TENSOR_OPTIONS);
    const dtype = dtypeInfo(options.dtype ?? this.dtype);
    const device = resolveDevice(options.device ?? this.device);
    return dtype === this.layout.dtype && device === this.layout.device
      ? view(this)
      : copyOf(this, dtype, device);
  }

  /** A contiguous copy. */
  clone(): Tensor<D> {
    return copyOf(this);
  }

  /** A view if this tensor is contiguous, else a copy. */
  contiguous(): Tensor<D> {
    return this.isContiguous ? view(this) : copyOf(this);
  }

  /** A view where strides allow it, else a copy. One size may be -1. */
  reshape(shape: Shape): Tensor<D> {
    const resolved = views.resolveShape(this.layout, shape);
    const layout = views.reshape(this.layout, resolved);
    if (layout) return view(this, layout);
    using packed = copyOf(this);
    return packed.reshape(resolved);
  }

  /** A view with two dimensions swapped, by default the last two. */
  transpose(first = -2, second = -1): Tensor<D> {
    refuseExtra(arguments, 2, "transpose swaps two dimensions. To reorder more, use permute(order).");
    return view(this, views.transpose(this.layout, first, second));
  }

  /** A view with its dimensions in this order. */
  permute(order: readonly number[]): Tensor<D> {
    return view(this, views.permute(this.layout, order));
  }

  /** A view of part of one dimension. `start` and `end` work as in `Array.prototype.slice`. */
  slice(dim: number, start = 0, end = Infinity, step = 1): Tensor<D> {
    return view(this, ...views.slice(this.layout, dim, start, end, step));
  }

  /** A view of one index of a dimension, without that dimension. */
  select(dim: number, index: number): Tensor<D> {
    return view(this, ...views.select(this.layout, dim, index));
  }

  /**
   * A view that repeats dimensions of size 1, and may add dimensions in front. A size of -1 keeps that dimension.
   * Elements that repeat share their memory, so such a view cannot be written to.
   */
  expand(shape: Shape): Tensor<D> {
    return view(this, views.expand(this.layout, shape));
  }

  /** A view without `dim` if its size is 1. With no `dim`, without every dimension of size 1. */
  squeeze(dim?: number): Tensor<D> {
    refuseExtra(arguments, 1, "squeeze takes one dimension. Call it once for each.");
    return view(this, views.squeeze(this.layout, dim));
  }

  /** A view with a new dimension of size 1, which is at `dim` in the result. */
  unsqueeze(dim: number): Tensor<D> {
    return view(this, views.unsqueeze(this.layout, dim));
  }

  /** A view of the same bytes as another dtype. If the sizes differ, the last dimension changes to fit. */
  bitcast<To extends DType>(dtype: To): Tensor<Inferred<To>> {
    return view(
      this,
      views.bitcast(this.layout, dtypeInfo(dtype), () => this.address),
    );
  }

  /** A capsule that shares this tensor's memory, and keeps it alive, for another addon. */
  toDLPack(): DLPackCapsule {
    putExported(this);
    return native().toDLPack();
  }

  /**
   * Offers this tensor's memory to another thread of the process, without a copy. The result keeps the memory alive
   * until `Tensor.fromShared` takes it, even if this thread ends.
   */
  share(): SharedTensor<D> {
    putExported(this);
    return { dtype: this.layout.dtype.name as D, ticket: native().share() };
  }

  /** Lets go of the memory. Work already enqueued is safe, and a second call does nothing. */
  dispose(): void {
    this.#storage?.release();
    this.#storage = undefined;
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  toString(): string {
    return `Tensor(${this.dtype} ${formatShape(this.shape)} on ${this.device})`;
  }

  /** @internal Throws, where `loss < 0.1` would otherwise always be false, and `x * 2` NaN. */
  [Symbol.toPrimitive](hint: string): string {
    if (hint !== "number") return this.toString();
    throw new KernelError(
      "INVALID_ARGUMENT",
      `${this.toString()} is not a number. Read its value with \`await tensor.item()\`, or use an op such as \`mul\` or \`lt\`.`,
    );
  }

  /** @internal Throws, where `JSON.stringify` would otherwise leave the values out. */
  toJSON(): never {
    throw new KernelError("INVALID_ARGUMENT", `${this.toString()} cannot be written as JSON. ${USE_VALUES}`);
  }

  get [Symbol.toStringTag](): string {
    return "Tensor";
  }

  /** @internal */
  [inspect.custom](): string {
    return formatTensor(this);
  }
}

hooks.tensor = (device, dtype, shape, strides, byteOffset) => {
  const storage = Storage.take();
  storage.adopt();
  try {
    assertShape(shape);
    return new Tensor(storage, Layout.of(device, dtypeOfKey(dtype), shape, strides), byteOffset);
  } catch (error) {
    storage.release();
    throw error;
  }
};
