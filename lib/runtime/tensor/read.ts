/** Reads tensors into typed arrays, without holding up the event loop. */
import { setImmediate } from "node:timers/promises";
import { isUint8ClampedArray } from "node:util/types";
import { invalidArgument } from "../../base/arguments.js";
import { CPU } from "../device/device.js";
import { currentStreamDone, poll } from "../device/wait.js";
import { KernelError } from "../../base/errors.js";
import { native } from "../native/binding.js";
import { arrayDType, dtypeInfo, dtypeOfArray, type DTypeInfo, type TypedArray } from "./dtype.js";
import { beginFrame, view } from "./internals.js";
import { checkLength } from "./layout.js";
import { nest } from "./nested.js";
import { keep } from "./scope.js";
import type { Tensor } from "./tensor.js";
import { copyOf, isPacked } from "./transfer.js";

/** A read of up to this much is always finished on the event loop's own thread. */
const SMALL_BYTES = 512 * 1024;
/** A GPU read of up to this much also finishes there, in about 0.3 ms with the help of the copy threads. */
const MAX_FOREGROUND_BYTES = 4 * 1024 * 1024;
/** Each such read holds pinned memory, so past this total the rest of a burst is treated as large. */
const MAX_STAGED_BYTES = 8 * 1024 * 1024;
let stagedBytes = 0;

/** How many values are clamped on one turn of the event loop. */
const CLAMPED_SLICE = 256 * 1024;

function newArray(tensor: Tensor): TypedArray {
  const { Array } = tensor.layout.dtype;
  const bytes = tensor.numel * Array.BYTES_PER_ELEMENT;
  try {
    // The read overwrites the whole array. Zeroing is cheap for small arrays, and free for large ones (fresh
    // pages).
    const worthNotZeroing = bytes > 16 * 1024 && bytes <= 32 * 1024 * 1024;
    return worthNotZeroing ? new Array(Buffer.allocUnsafeSlow(bytes).buffer) : new Array(tensor.numel);
  } catch (cause) {
    throw new KernelError(
      "OUT_OF_MEMORY",
      `No typed array can hold ${tensor.toString()}. Read it in slices.`,
      { cause },
    );
  }
}

/** Reads into `target`, or into a new array if that is undefined. All is enqueued before the first await. */
export function readIntoArray(
  tensor: Tensor,
  target: TypedArray | Uint8ClampedArray | null | undefined,
): Promise<TypedArray | Uint8ClampedArray> {
  const clamps = isUint8ClampedArray(target) && tensor.dtype !== "uint8";
  return clamps ? readClamped(tensor, target) : read(tensor, target as TypedArray | null | undefined);
}

export async function readList(tensor: Tensor): Promise<unknown> {
  return nest(await read(tensor, undefined), tensor.shape, tensor.layout.dtype);
}

export async function readItem(tensor: Tensor): Promise<unknown> {
  if (tensor.numel !== 1) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `item() needs a tensor with one element, but ${tensor.toString()} has ${tensor.numel}. Use toList() or toArray().`,
    );
  }
  return nest(await read(tensor, undefined), [], tensor.layout.dtype);
}

/** A cast to uint8 would truncate and wrap. This kind of array rounds and clamps, so JavaScript converts. */
async function readClamped(tensor: Tensor, target: Uint8ClampedArray): Promise<Uint8ClampedArray> {
  checkLength(tensor.shape, target);
  const { dtype } = tensor.layout;
  // BigInts cannot be stored in it. Rounding them to float32 changes none from 0 to 255.
  const hasBigInts = dtype.bytes === 8 && !dtype.isFloat;
  const values = (await read(tensor, undefined, hasBigInts ? dtypeInfo("float32") : dtype)) as Float32Array;
  for (let start = 0; start < values.length; start += CLAMPED_SLICE) {
    if (start > 0) await setImmediate();
    if (target.length !== values.length) {
      throw new KernelError(
        "INVALID_ARGUMENT",
        "The array's buffer was transferred or resized during the read.",
      );
    }
    target.set(values.subarray(start, start + CLAMPED_SLICE), start);
  }
  return target;
}

/** With no `target`, the new array is the one that holds values of dtype `as`. */
async function read(
  tensor: Tensor,
  target: TypedArray | null | undefined,
  as: DTypeInfo = tensor.layout.dtype,
): Promise<TypedArray> {
  const dtype = target === undefined ? arrayDType(as) : dtypeOfArray(target);
  if (!dtype) throw invalidArgument("array", "a typed array", target);
  if (target) checkLength(tensor.shape, target);
  const converted = isPacked(tensor, dtype) ? undefined : copyOf(tensor, dtype);
  const source = converted ?? tensor;
  let array = target;
  const destination = () => (array ??= newArray(source));
  try {
    const reading = startRead(source, destination, !!converted, target ? copyInSlices : copyInBackground);
    if (reading) await reading;
  } finally {
    converted?.dispose();
  }
  return destination();
}

/** Copies a large tensor that no stream has work on. */
type LargeCopy = (tensor: Tensor, array: TypedArray) => Promise<void>;

/** For a new array, which no one can detach or resize before the read is complete. */
const copyInBackground: LargeCopy = (tensor, array) => {
  beginFrame(tensor, false);
  return native().readInBackground(array);
};

/** For the caller's array. No JavaScript runs while a slice is copied, and each slice checks the array anew. */
const copyInSlices: LargeCopy = async (tensor, array) => {
  beginFrame(tensor, false);
  const reading = native().startSlicedRead(array);
  try {
    do await setImmediate();
    while (!native().advanceSlicedRead(reading));
  } finally {
    native().dispose(reading);
  }
};

/** Gives nothing if the read is already complete. `isPrivate` says that no one else can write the tensor. */
function startRead(
  tensor: Tensor,
  destination: () => TypedArray,
  isPrivate: boolean,
  copyLarge: LargeCopy,
): Promise<void> | void {
  const { bytes, device } = tensor.layout;
  beginFrame(tensor, false);
  if (bytes === 0) return;
  if (device === CPU)
    return bytes > SMALL_BYTES ? copyLarge(tensor, destination()) : native().readBlocking(destination());
  const fits = bytes <= MAX_FOREGROUND_BYTES && stagedBytes + bytes <= MAX_STAGED_BYTES;
  if (!fits && bytes > SMALL_BYTES) return readSnapshot(tensor, destination(), isPrivate, copyLarge);
  const staged = native().startStagedRead(destination);
  if (!staged) return;
  stagedBytes += bytes;
  return poll(
    (spin) => native().finishStagedRead(staged, destination(), spin),
    (milliseconds) => native().watchStagedRead(staged, milliseconds),
  ).finally(() => {
    stagedBytes -= bytes;
    native().dispose(staged);
  });
}

/** A large copy from a GPU takes place outside the stream, so it reads a snapshot that later work cannot change. */
async function readSnapshot(
  tensor: Tensor,
  array: TypedArray,
  isPrivate: boolean,
  copyLarge: LargeCopy,
): Promise<void> {
  let snapshot: Tensor;
  try {
    snapshot = keep(isPrivate ? view(tensor) : copyOf(tensor));
  } catch (error) {
    if (!(error instanceof KernelError && error.code === "OUT_OF_MEMORY")) throw error;
    beginFrame(tensor, false);
    return native().readBlocking(array);
  }
  try {
    await currentStreamDone(tensor.layout.device);
    await copyLarge(snapshot, array);
  } finally {
    snapshot.dispose();
  }
}
