/**
 * Writes the arguments of the next native call; `binding/call/call.cc` reads them.
 *
 * A frame is `begin`, then one `put…` per argument, then the call. Nothing in between may allocate a tensor
 * or start another frame.
 */
import { KernelError } from "../../base/errors.js";
import { frameBuffer } from "./binding.js";
import { FRAME_TAGS as TAGS } from "./shared-constants.js";

const numbers = new Float64Array(frameBuffer);
const bigInts = new BigInt64Array(frameBuffer);
const bytes = Buffer.from(frameBuffer);
let length = 0;

/** Adds `count` words to the frame, and returns the index of the first. */
function extend(count: number): number {
  const start = length;
  length += count;
  if (length > numbers.length) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `The arguments of one call may take ${bytes.length / 1024} KiB at most.`,
    );
  }
  return start;
}

function put(tag: number, value: number): void {
  const at = extend(2);
  numbers[at] = tag;
  numbers[at + 1] = value;
}

export function begin(device: number, argumentCount: number): void {
  length = 0;
  put(device, argumentCount);
}

/** Runs `body`, which may make calls of its own, in the middle of a frame. */
export function suspend(body: () => void): void {
  const saved = Buffer.from(bytes.subarray(0, 8 * length));
  body();
  length = saved.copy(bytes) / 8;
}

export function putNone(): void {
  numbers[extend(1)] = TAGS.none;
}

export function putInt(value: number | bigint): void {
  if (typeof value === "number") return put(TAGS.int, value);
  put(TAGS.bigInt, 0);
  bigInts[length - 1] = value;
}

export const putFloat = (value: number): void => put(TAGS.float, value);
export const putBool = (value: boolean): void => put(TAGS.bool, +value);
export const putDType = (key: number): void => put(TAGS.dtype, key);
export const putDevice = (ordinal: number): void => put(TAGS.device, ordinal);
/** Starts a list. The next `count` values that are put are its items. */
export const putList = (count: number): void => put(TAGS.list, count);

export function putString(value: string): void {
  const size = Buffer.byteLength(value);
  put(TAGS.string, size);
  bytes.write(value, extend(Math.ceil(size / 8)) * 8);
}

/** `writes` says whether the call may change the tensor, which decides how streams are ordered. */
export function putTensor(
  slot: number,
  writes: boolean,
  byteOffset: number,
  { encoded }: { readonly encoded: ArrayLike<number> },
): void {
  const at = extend(4 + encoded.length);
  numbers[at] = TAGS.tensor;
  numbers[at + 1] = slot;
  numbers[at + 2] = +writes;
  numbers[at + 3] = byteOffset;
  for (let i = 0; i < encoded.length; i++) numbers[at + 4 + i] = encoded[i]!;
}
