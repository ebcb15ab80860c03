import { KernelError } from "../../base/errors.js";
import { native } from "../native/binding.js";
import { arrayDType } from "./dtype.js";
import { beginFrame, view } from "./internals.js";
import { Layout } from "./layout.js";
import type { Tensor } from "./tensor.js";
import { copyOf } from "./transfer.js";

/** How much is shown of each dimension, from the last one outwards. */
const SHOWN = [8, 6, 3];
const SHOWN_OF_OUTER = 2;

/** The leading corner of the tensor, as text. */
function readCorner(tensor: Tensor, corner: Layout): string[] {
  const values = new corner.dtype.Array(corner.numel);
  using shown = view(tensor, corner);
  using packed = copyOf(shown, arrayDType(corner.dtype));
  beginFrame(packed, false);
  native().readBlocking(values);
  return Array.from<number | bigint, string>(values, (value) => {
    if (tensor.dtype === "bool") return String(value !== 0);
    return String(corner.dtype.isFloat ? Number(Number(value).toPrecision(5)) : value);
  });
}

function formatValues(tensor: Tensor): string {
  const { device, dtype, shape, strides } = tensor.layout;
  const shown = shape.map((size, dim) => Math.min(size, SHOWN[shape.length - 1 - dim] ?? SHOWN_OF_OUTER));
  const cells = readCorner(tensor, Layout.of(device, dtype, shown, strides));
  const width = shape.length > 1 ? Math.max(...cells.map((cell) => cell.length)) : 0;
  let next = 0;
  const format = (dim: number): string => {
    if (dim === shape.length) return cells[next++]!.padStart(width);
    const items = Array.from({ length: shown[dim]! }, () => format(dim + 1));
    if (shown[dim]! < shape[dim]!) items.push("...");
    return `[${items.join(dim === shape.length - 1 ? ", " : `,\n${" ".repeat(dim + 1)}`)}]`;
  };
  return format(0);
}

/** What `console.log` shows. It waits for the GPU. */
export function formatTensor(tensor: Tensor): string {
  const title = tensor.toString();
  if (tensor.disposed) return `${title} <disposed>`;
  if (tensor.numel === 0) return `${title} []`;
  try {
    return `${title}${tensor.shape.length > 1 ? "\n" : " "}${formatValues(tensor)}`;
  } catch (error) {
    if (error instanceof KernelError) return `${title} <values unavailable: ${error.code}>`;
    throw error;
  }
}
