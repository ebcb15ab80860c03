/**
 * What the package itself does with tensors. These check nothing, so they are functions and not methods:
 * plain JavaScript could call a method, and PyTorch has taught people names such as `view` and `put`.
 */
import { KernelError } from "../../base/errors.js";
import { native } from "../native/binding.js";
import * as frame from "../native/frame.js";
import { formatShape, type Layout } from "./layout.js";
import { sharing, Snapshot } from "./snapshot.js";
import { Storage } from "./storage.js";
import { Tensor } from "./tensor.js";

export function allocate(layout: Layout): Tensor {
  const storage = Storage.take();
  native().allocate(storage.slot, layout.device, layout.bytes);
  return new Tensor(storage, layout, 0);
}

/** Allocates a tensor and fills it, freeing it again if that fails. */
export function build(layout: Layout, initialize: (tensor: Tensor) => void): Tensor {
  const tensor = allocate(layout);
  try {
    initialize(tensor);
  } catch (error) {
    tensor.dispose();
    throw error;
  }
  return tensor;
}

/** A new tensor over the same memory. */
export function view(tensor: Tensor, layout = tensor.layout, byteShift = 0): Tensor {
  return new Tensor(tensor.storage, layout, tensor.byteOffset + byteShift);
}

/** The bytes from the first element of `a` to that of `b`; undefined if they cannot share memory. */
function distance(a: Tensor, b: Tensor): number | undefined {
  const first = a.storage;
  const second = b.storage;
  if (first === second) return b.byteOffset - a.byteOffset;
  const mayShare = (first.isAdopted || second.isAdopted) && a.layout.device === b.layout.device;
  return mayShare ? b.address - a.address : undefined;
}

/** Whether the two share a range of memory. Interleaved views count as sharing. */
export function overlaps(a: Tensor, b: Tensor): boolean {
  const shift = distance(a, b);
  if (shift === undefined) return false;
  const first = a.layout.span;
  const second = b.layout.span;
  return first.start < shift + second.end && shift + second.start < first.end;
}

/** Whether the nth element of one takes the same bytes as the nth element of the other, for every n. */
export function isSameView(a: Tensor, b: Tensor): boolean {
  if (distance(a, b) !== 0) return false;
  const first = a.layout;
  const second = b.layout;
  if (first === second) return true;
  if (first.numel !== second.numel || first.bytes !== second.bytes) return false;
  return (first.isContiguous && second.isContiguous) || String(first.encoded) === String(second.encoded);
}

/** Whether the address is a multiple of `bytes`, which is at most `ALIGNMENT`. */
export function isAligned(tensor: Tensor, bytes: number): boolean {
  return (tensor.storage.isAdopted ? tensor.address : tensor.byteOffset) % bytes === 0;
}

const expandedTarget = (tensor: Tensor) =>
  new KernelError(
    "LAYOUT_MISMATCH",
    `This call may write to ${tensor.toString()}, which is an expanded view: with strides ` +
      `${formatShape(tensor.strides)}, several of its elements share their memory. Use \`.clone()\` of it.`,
  );

function putUnchecked(
  tensor: Tensor,
  writes: boolean,
  layout: Pick<Layout, "encoded"> = tensor.layout,
): void {
  if (writes && sharing.size > 0) Snapshot.beforeWrite(tensor);
  frame.putTensor(tensor.storage.slot, writes, tensor.byteOffset, layout);
}

/**
 * Adds a tensor to the frame, with its own layout or with `seenAs`. Every write passes through here, so this is
 * where expanded views are refused.
 */
export function putTensor(tensor: Tensor, writes: boolean, seenAs?: Pick<Layout, "encoded">): void {
  if (writes && tensor.layout.isExpanded) throw expandedTarget(tensor);
  putUnchecked(tensor, writes, seenAs);
}

/** Starts a frame with a tensor that is being handed to other code, which may write its memory from now on. */
export function putExported(tensor: Tensor): void {
  frame.begin(tensor.layout.device, 1);
  putUnchecked(tensor, true);
  tensor.storage.isExchanged = true;
}

/** Starts a frame on a tensor's device, with the tensor as the first argument. */
export function beginFrame(tensor: Tensor, writes: boolean, argumentCount = 1): void {
  frame.begin(tensor.layout.device, argumentCount);
  putTensor(tensor, writes);
}

/** Orders the current stream after earlier uses of the memory, as passing the tensor to a kernel does. */
export function claim(tensor: Tensor, writes: boolean): void {
  beginFrame(tensor, writes);
  native().claim();
}
