/** Which strides a kernel can take, and the strides of the copies and outputs that are made for it. */
import { KernelError } from "../base/errors.js";
import { build } from "../runtime/tensor/internals.js";
import { formatShape, Layout } from "../runtime/tensor/layout.js";
import type { Tensor } from "../runtime/tensor/tensor.js";
import { labelOf, type Parameter } from "./signature.js";

/** Whether the kernel reads this tensor with a next-to-last stride of 1, as it does a channel-last one. */
export function isByColumns({ layout }: Parameter, { strides }: Layout): boolean {
  if (layout === "rows-or-columns") return strides.at(-2) === 1 && strides.at(-1)! > 1;
  return layout === "columns" && strides.length > 1;
}

export function fitsLayout(parameter: Parameter, tensor: Layout): boolean {
  const { layout = "contiguous", align = 1 } = parameter;
  const { shape, strides, dtype } = tensor;
  const byColumns = isByColumns(parameter, tensor);
  if (layout === "contiguous" || (tensor.isContiguous && !byColumns)) return tensor.isContiguous;
  const inner = shape.length - (byColumns ? 2 : 1);
  // Such a kernel tells the two apart by the strides, even those of dimensions of size 1.
  if (layout === "rows-or-columns" && strides[inner] !== 1) return false;
  return strides.every((stride, dim) => {
    if (shape[dim] === 1) return true;
    return dim === inner ? layout === "strided" || stride === 1 : (stride * dtype.bytes) % align === 0;
  });
}

/** A layout with no gaps. `order` lists its dimensions from the largest stride to the smallest. */
function inOrder({ device, dtype, shape }: Layout, order: readonly number[]): Layout {
  const strides = shape.map(() => 1);
  order.reduceRight((stride, dim) => (strides[dim] = stride) * Math.max(shape[dim]!, 1), 1);
  return Layout.of(device, dtype, shape, strides);
}

/** The layout of a new tensor for this parameter, with the device, dtype and shape of `tensor`. */
export function packedFor(parameter: Parameter, tensor: Layout): Layout {
  if (!isByColumns(parameter, tensor)) return tensor.packed();
  const last = tensor.shape.length - 1;
  return inOrder(tensor, [...tensor.shape.keys()].toSpliced(-2, 2, last, last - 1));
}

/**
 * The layout of an output. Its dimensions lie in memory in the same order as those of `model`, as with
 * `torch.empty_like`, provided that the kernel can take that.
 */
export function outputLayout(parameter: Parameter, contiguous: Layout, model: Layout | undefined): Layout {
  if (model?.shape.length === contiguous.shape.length && !model.isExpanded) {
    const order = [...model.strides.keys()].sort((a, b) => model.strides[b]! - model.strides[a]!);
    const alike = inOrder(contiguous, order);
    if (fitsLayout(parameter, alike)) return alike;
  }
  return packedFor(parameter, contiguous);
}

/** A copy of an input that the kernel can take in its place. */
export const copyFor = (parameter: Parameter, tensor: Tensor): Tensor =>
  build(packedFor(parameter, tensor.layout), (copy) => copy.copyFrom(tensor));

const NEEDS = {
  contiguous: ["be contiguous"],
  rows: ["have a last stride of 1"],
  columns: ["have a next-to-last stride of 1"],
  "rows-or-columns": ["have a last or next-to-last stride of 1"],
  strided: [],
};

export function wrongLayout(op: string, parameter: Parameter, tensor: Tensor): KernelError {
  const { layout = "contiguous", align } = parameter;
  const needs = [...NEEDS[layout], ...(align ? [`be aligned to ${align} bytes`] : [])];
  const remedy = layout === "columns" ? ".transpose().clone().transpose()" : ".clone()";
  return new KernelError(
    "LAYOUT_MISMATCH",
    `${labelOf(op, parameter)} must ${needs.join(" and ")}, but has shape ${formatShape(tensor.shape)}, strides ` +
      `${formatShape(tensor.strides)} and byte offset ${tensor.byteOffset}. The kernel may write it, so it ` +
      `cannot be copied for you: pass \`${remedy}\` of it.`,
  );
}
