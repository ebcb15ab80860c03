/** Moves values between tensors, devices, typed arrays and files. */
import { invalidArgument } from "../arguments.js";
import { CPU } from "../cuda/device.js";
import { currentStreamDone, poll } from "../cuda/wait.js";
import { KernelError } from "../errors.js";
import { native } from "../native/binding.js";
import { arrayDType, dtypeOfArray, type DTypeInfo, type TypedArray } from "./dtype.js";
import { keep } from "./scope.js";
import { checkLength, Tensor } from "./tensor.js";

/** A read of up to this much is always finished on the event loop's own thread. */
const SMALL_BYTES = 512 * 1024;
/** From a GPU, so is one of up to this much, which takes that thread and its helpers about 0.3 ms. */
const MAX_FOREGROUND_BYTES = 4 * 1024 * 1024;
/** Each of those holds pinned memory, so a burst of them is read in the background past this total. */
const MAX_STAGED_BYTES = 8 * 1024 * 1024;
let stagedBytes = 0;

const isPacked = (tensor: Tensor, dtype: DTypeInfo) => tensor.isContiguous && tensor.layout.dtype === dtype;

/** The shapes are equal. */
export function copyBetween(target: Tensor, source: Tensor): void {
  const { device, dtype } = target.layout;
  const from = source.layout.device;
  if (device === from ? target.overlaps(source) : !isPacked(source, dtype) || !target.isContiguous) {
    // Casts and gathers run on a GPU if there is one to run them on.
    const onSource = device === from || (from === CPU ? !source.isContiguous : !isPacked(source, dtype));
    using step = source.copy(onSource && from !== CPU ? dtype : undefined, onSource ? from : device);
    return copyBetween(target, step);
  }
  if (device === from || (device !== CPU && from !== CPU)) {
    target.beginFrame(true, 2);
    source.put(false);
    native().copy();
    return;
  }
  // Checked here because an empty copy goes no further.
  const [targetAddress, sourceAddress] = [target.address, source.address];
  if (target.numel === 0) return;
  if (from === CPU) {
    target.beginFrame(true);
    native().upload(sourceAddress);
  } else {
    target.claim(true);
    source.beginFrame(false);
    native().readBlocking(targetAddress);
  }
}

/** The array has `numel` elements, and may be changed as soon as this returns. */
export function copyFromArray(target: Tensor, array: TypedArray): void {
  const dtype = dtypeOfArray(array)!;
  if (isPacked(target, dtype)) {
    target.beginFrame(true);
    if (array.length > 0) native().upload(array);
  } else {
    convertFromArray(target, array, dtype);
  }
}

function convertFromArray(target: Tensor, array: TypedArray, dtype: DTypeInfo): void {
  using raw = Tensor.build(target.layout.packed(dtype), (tensor) => copyFromArray(tensor, array));
  copyBetween(target, raw);
}

function newArray(tensor: Tensor): TypedArray {
  const { Array } = tensor.layout.dtype;
  const bytes = tensor.numel * Array.BYTES_PER_ELEMENT;
  try {
    // The read overwrites all of it. Smaller arrays are quick to zero, and larger ones are fresh pages.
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
export async function readIntoArray(
  tensor: Tensor,
  target: TypedArray | null | undefined,
): Promise<TypedArray> {
  const own = tensor.layout.dtype;
  const dtype = target === undefined ? arrayDType(own) : dtypeOfArray(target);
  if (!dtype) throw invalidArgument("array", "a typed array", target);
  if (target) checkLength(tensor.shape, target);
  let array = target;
  const destination = () => (array ??= newArray(tensor));

  const converted = isPacked(tensor, dtype) ? undefined : tensor.copy(dtype);
  try {
    const reading = startRead(converted ?? tensor, destination, converted !== undefined);
    if (reading) await reading;
  } finally {
    converted?.dispose();
  }
  return destination();
}

/** Gives nothing if the read is already complete. `isPrivate` says that no one else can write the tensor. */
function startRead(tensor: Tensor, destination: () => TypedArray, isPrivate: boolean): Promise<void> | void {
  const { bytes, device } = tensor.layout;
  tensor.beginFrame(false);
  if (bytes === 0) return;
  if (device === CPU)
    return bytes > SMALL_BYTES
      ? native().readInBackground(destination())
      : native().readBlocking(destination());
  const fits = bytes <= MAX_FOREGROUND_BYTES && stagedBytes + bytes <= MAX_STAGED_BYTES;
  if (!fits && bytes > SMALL_BYTES) return readLarge(tensor, destination(), isPrivate);
  const read = native().startStagedRead(destination);
  if (!read) return;
  stagedBytes += bytes;
  return poll((spin) => native().finishStagedRead(read, destination(), spin)).finally(() => {
    stagedBytes -= bytes;
    native().dispose(read);
  });
}

/** The copy takes place outside the stream, so it reads a snapshot that later work cannot change. */
async function readLarge(tensor: Tensor, array: TypedArray, isPrivate: boolean): Promise<void> {
  let snapshot: Tensor;
  try {
    snapshot = keep(isPrivate ? tensor.view(tensor.layout) : tensor.copy());
  } catch (error) {
    if (!(error instanceof KernelError && error.code === "OUT_OF_MEMORY")) throw error;
    tensor.beginFrame(false);
    return native().readBlocking(array);
  }
  try {
    await currentStreamDone(tensor.layout.device);
    snapshot.beginFrame(false);
    await native().readInBackground(array);
  } finally {
    snapshot.dispose();
  }
}

/** Fills a contiguous tensor with a file's bytes, off the event loop. Nothing may use the tensor meanwhile. */
export async function loadFromFile(target: Tensor, descriptor: number, position: number): Promise<void> {
  target.claim(true);
  if (target.layout.device !== CPU) await currentStreamDone(target.layout.device);
  target.beginFrame(false);
  await native().loadFile(descriptor, position);
}
