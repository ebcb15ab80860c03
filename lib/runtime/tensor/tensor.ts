import { inspect } from "node:util";
import { checkOptions, invalidArgument } from "../../base/arguments.js";
import { deviceName, isDeviceName, resolveDevice, type DeviceName } from "../device/device.js";
import { KernelError } from "../../base/errors.js";
import { hooks, native, type Handle } from "../native/binding.js";
import * as frame from "../native/frame.js";
import { dtypeInfo, dtypeOfArray, dtypeOfKey, type DType, type TypedArray } from "./dtype.js";
import { formatTensor } from "./format.js";
import { allocate, beginFrame, build, view } from "./internals.js";
import { assertShape, countElements, formatShape, Layout, sameShape, type Shape } from "./layout.js";
import { flatten, type NestedArray } from "./nested.js";
import { readIntoArray } from "./read.js";
import { addToScope } from "./scope.js";
import { Storage } from "./storage.js";
import { copyBetween, copyFromArray, copyOf } from "./transfer.js";
import * as views from "./views.js";

export interface TensorOptions {
  dtype?: DType;
  /** By default `"cuda:0"`, or `"cpu"` on a machine with no NVIDIA driver or GPU. */
  device?: DeviceName;
}

/** Owns a DLPack tensor until an addon, or `Tensor.fromDLPack`, takes it. See `include/node_kernels/dlpack.h`. */
export type DLPackCapsule = Handle<"dlpack">;

const TENSOR_OPTIONS = ["dtype", "device"];
const FROM_OPTIONS = [...TENSOR_OPTIONS, "shape"];

const USE_VALUES = "Use its values instead, from `await tensor.toArray()`.";
const OPAQUE = Symbol(`A Tensor cannot be compared, cloned or sent to another thread. ${USE_VALUES}`);
let lastId = 0;

function newLayout(shape: Shape, { dtype = "float32", device }: TensorOptions): Layout {
  assertShape(shape);
  return Layout.of(resolveDevice(device), dtypeInfo(dtype), shape);
}

/**
 * An n-dimensional array on the CPU or a GPU. Methods that touch a GPU only enqueue the work.
 *
 * Every method that returns a tensor returns a new object, to be disposed of separately. Memory is freed
 * with the last tensor that views it.
 */
export class Tensor implements Disposable {
  /** Copies a typed array or nested arrays. Values are converted to `dtype`; use `bitcast` for raw bits. */
  static from(
    data: NestedArray | Uint8ClampedArray,
    options: TensorOptions & { shape?: Shape } = {},
  ): Tensor {
    checkOptions("Tensor.from", options, FROM_OPTIONS);
    const wanted = options.dtype === undefined ? undefined : dtypeInfo(options.dtype);
    const own = dtypeOfArray(data);
    const array = data as TypedArray;
    const source = own ? { array, shape: [array.length], dtype: wanted ?? own } : flatten(data, wanted);
    const { shape = source.shape } = options;
    assertShape(shape);
    checkLength(shape, source.array);
    const layout = Layout.of(resolveDevice(options.device), source.dtype, shape);
    return build(layout, (tensor) => copyFromArray(tensor, source.array));
  }

  /** A tensor of unspecified values, float32 by default. */
  static empty(shape: Shape, options: TensorOptions = {}): Tensor {
    checkOptions("Tensor.empty", options, TENSOR_OPTIONS);
    return allocate(newLayout(shape, options));
  }

  static zeros(shape: Shape, options: TensorOptions = {}): Tensor {
    checkOptions("Tensor.zeros", options, TENSOR_OPTIONS);
    return build(newLayout(shape, options), (tensor) => tensor.fill(0));
  }

  /** Standard normal values. A seed gives the same ones each time, and the same to within rounding on any device. */
  static randn(shape: Shape, options: TensorOptions & { seed?: number } = {}): Tensor {
    checkOptions("Tensor.randn", options, [...TENSOR_OPTIONS, "seed"]);
    const { seed = Math.floor(Math.random() * 2 ** 52) } = options;
    if (!Number.isSafeInteger(seed)) throw invalidArgument("seed", "an integer", seed);
    if (options.seed === undefined && native().isCapturing()) {
      throw new KernelError(
        "CAPTURE_FAILED",
        "Tensor.randn with no seed cannot be captured in a graph, because every replay would give the same " +
          "values. Copy new values into a tensor before each replay, or pass a seed if they should repeat.",
      );
    }
    const layout = newLayout(shape, options);
    if (!layout.dtype.isFloat) {
      throw new KernelError("DTYPE_MISMATCH", `Tensor.randn needs a float dtype, not ${layout.dtype.name}.`);
    }
    return build(layout, (tensor) => {
      if (layout.numel === 0) return;
      beginFrame(tensor, true, 2);
      frame.putInt(seed);
      native().randn();
    });
  }

  /** Takes the tensor out of a capsule, without a copy. */
  static fromDLPack(capsule: DLPackCapsule): Tensor {
    const tensor = native().fromDLPack(capsule) as Tensor;
    tensor.storage.isExchanged = true;
    return tensor;
  }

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

  get dtype(): DType {
    return this.layout.dtype.name;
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
  toArray(): Promise<TypedArray> {
    return readIntoArray(this, undefined) as Promise<TypedArray>;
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
    if (typeof value !== "number") throw invalidArgument("value", "a number", value);
    beginFrame(this, true, 2);
    frame.putFloat(value);
    native().fill();
    return this;
  }

  /** On another device, as another dtype, or both; a view if nothing changes. From a GPU to the CPU, it blocks. */
  to(target: DType | DeviceName | TensorOptions): Tensor {
    const options =
      typeof target !== "string" ? target : isDeviceName(target) ? { device: target } : { dtype: target };
    checkOptions("to", options, TENSOR_OPTIONS);
    const dtype = dtypeInfo(options.dtype ?? this.dtype);
    const device = resolveDevice(options.device ?? this.device);
    return dtype === this.layout.dtype && device === this.layout.device
      ? view(this)
      : copyOf(this, dtype, device);
  }

  /** A contiguous copy. */
  clone(): Tensor {
    return copyOf(this);
  }

  /** A view if this tensor is contiguous, else a copy. */
  contiguous(): Tensor {
    return this.isContiguous ? view(this) : copyOf(this);
  }

  /** A view where strides allow it, else a copy. One size may be -1. */
  reshape(shape: Shape): Tensor {
    const resolved = views.resolveShape(this.layout, shape);
    const layout = views.reshape(this.layout, resolved);
    if (layout) return view(this, layout);
    using packed = copyOf(this);
    return packed.reshape(resolved);
  }

  /** A view with two dimensions swapped, by default the last two. */
  transpose(first = -2, second = -1): Tensor {
    return view(this, views.transpose(this.layout, first, second));
  }

  /** A view with its dimensions in this order. */
  permute(order: readonly number[]): Tensor {
    return view(this, views.permute(this.layout, order));
  }

  /** A view of part of one dimension. `start` and `end` work as in `Array.prototype.slice`. */
  slice(dim: number, start = 0, end = Infinity, step = 1): Tensor {
    return view(this, ...views.slice(this.layout, dim, start, end, step));
  }

  /** A view of one index of a dimension, without that dimension. */
  select(dim: number, index: number): Tensor {
    return view(this, ...views.select(this.layout, dim, index));
  }

  /** A view of the same bytes as another dtype. If the sizes differ, the last dimension changes to fit. */
  bitcast(dtype: DType): Tensor {
    return view(
      this,
      views.bitcast(this.layout, dtypeInfo(dtype), () => this.address),
    );
  }

  /** A capsule that shares this tensor's memory, and keeps it alive, for another addon. */
  toDLPack(): DLPackCapsule {
    beginFrame(this, true);
    this.storage.isExchanged = true;
    return native().toDLPack();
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

export function checkLength(shape: Shape, { length }: ArrayLike<unknown>): void {
  const count = countElements(shape);
  if (count !== length) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `Shape ${formatShape(shape)} has ${count} elements, but the array has ${length}.`,
    );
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
