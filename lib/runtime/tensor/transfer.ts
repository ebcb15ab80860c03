/** Copies values into tensors: from other tensors on any device, from typed arrays and from files. */
import { CPU } from "../device/device.js";
import { currentStreamDone } from "../device/wait.js";
import { native } from "../native/binding.js";
import { dtypeOfArray, type DTypeInfo, type TypedArray } from "./dtype.js";
import { beginFrame, build, claim, overlaps, putTensor } from "./internals.js";
import type { Tensor } from "./tensor.js";

export const isPacked = (tensor: Tensor, dtype: DTypeInfo): boolean =>
  tensor.isContiguous && tensor.layout.dtype === dtype;

/** A contiguous copy, by default of the same dtype and on the same device. */
export function copyOf(source: Tensor, dtype?: DTypeInfo, device?: number): Tensor {
  return build(source.layout.packed(dtype, device), (copy) => copyBetween(copy, source));
}

/** The shapes are equal. */
export function copyBetween(target: Tensor, source: Tensor): void {
  const { device, dtype } = target.layout;
  const from = source.layout.device;
  if (device === from ? overlaps(target, source) : !isPacked(source, dtype) || !target.isContiguous) {
    // Casts and gathers run on a GPU if there is one to run them on.
    const onSource = device === from || (from === CPU ? !source.isContiguous : !isPacked(source, dtype));
    using step = copyOf(source, onSource && from !== CPU ? dtype : undefined, onSource ? from : device);
    return copyBetween(target, step);
  }
  if (device === from || (device !== CPU && from !== CPU)) {
    beginFrame(target, true, 2);
    putTensor(source, false);
    native().copy();
    return;
  }
  // Checked here because an empty copy goes no further.
  const [targetAddress, sourceAddress] = [target.address, source.address];
  if (target.numel === 0) return;
  if (from === CPU) {
    beginFrame(target, true);
    native().upload(sourceAddress);
  } else {
    claim(target, true);
    beginFrame(source, false);
    native().readBlocking(targetAddress);
  }
}

/** The array has `numel` elements, and may be changed as soon as this returns. */
export function copyFromArray(target: Tensor, array: TypedArray): void {
  const dtype = dtypeOfArray(array)!;
  if (isPacked(target, dtype)) {
    beginFrame(target, true);
    if (array.length > 0) native().upload(array);
  } else {
    convertFromArray(target, array, dtype);
  }
}

function convertFromArray(target: Tensor, array: TypedArray, dtype: DTypeInfo): void {
  using raw = build(target.layout.packed(dtype), (tensor) => copyFromArray(tensor, array));
  copyBetween(target, raw);
}

/** Fills a contiguous tensor with a file's bytes, off the event loop. Nothing may use the tensor meanwhile. */
export async function loadFromFile(target: Tensor, descriptor: number, position: number): Promise<void> {
  claim(target, true);
  if (target.layout.device !== CPU) await currentStreamDone(target.layout.device);
  beginFrame(target, false);
  await native().loadFile(descriptor, position);
}
