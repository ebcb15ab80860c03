/** The arithmetic of views: each function gives a new layout over the same memory. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import type { DTypeInfo } from "./dtype.js";
import { assertShape, countElements, formatShape, Layout, type Shape } from "./layout.js";

/** A layout, and how many bytes further into the storage it starts. */
export type View = readonly [layout: Layout, byteShift: number];

const restride = ({ device, dtype }: Layout, shape: Shape, strides: Shape) =>
  Layout.of(device, dtype, shape, strides);

/** A position below `count`; negative ones count from the end. */
function position(name: string, value: number, count: number): number {
  if (!Number.isInteger(value) || value < -count || value >= count) {
    throw invalidArgument(
      name,
      count ? `an integer from ${-count} to ${count - 1}` : "in range (the range is empty)",
      value,
    );
  }
  return value < 0 ? value + count : value;
}

export function permute(layout: Layout, order: readonly number[]): Layout {
  const { shape, strides } = layout;
  const dims = Array.isArray(order) ? order.map((dim: number) => position("dim", dim, shape.length)) : [-1];
  if (dims.length !== shape.length || !shape.every((_, dim) => dims.includes(dim))) {
    throw invalidArgument("order", `an ordering of all ${shape.length} dimensions`, order);
  }
  const reorder = (values: Shape) => dims.map((dim) => values[dim]!);
  return restride(layout, reorder(shape), reorder(strides));
}

export function transpose(layout: Layout, first: number, second: number): Layout {
  const a = position("dim", first, layout.shape.length);
  const b = position("dim", second, layout.shape.length);
  const swap = (values: Shape) => values.with(a, values[b]!).with(b, values[a]!);
  return restride(layout, swap(layout.shape), swap(layout.strides));
}

export function slice(layout: Layout, dimension: number, start: number, end: number, step: number): View {
  const { shape, strides } = layout;
  const dim = position("dim", dimension, shape.length);
  if (!Number.isSafeInteger(step) || step < 1) throw invalidArgument("step", "a positive integer", step);
  const size = shape[dim]!;
  const clamp = (name: string, bound: number) => {
    if (!Number.isInteger(bound) && bound !== Infinity) throw invalidArgument(name, "an integer", bound);
    return bound < 0 ? Math.max(bound + size, 0) : Math.min(bound, size);
  };
  const first = clamp("start", start);
  const count = Math.max(Math.ceil((clamp("end", end) - first) / step), 0);
  const stride = strides[dim]!;
  const sliced = restride(
    layout,
    shape.with(dim, count),
    strides.with(dim, count > 1 ? stride * step : stride),
  );
  return [sliced, sliced.numel ? first * stride * layout.dtype.bytes : 0];
}

export function select(layout: Layout, dimension: number, index: number): View {
  const { shape, strides } = layout;
  const dim = position("dim", dimension, shape.length);
  const shift = position("index", index, shape[dim]!) * strides[dim]! * layout.dtype.bytes;
  return [restride(layout, shape.toSpliced(dim, 1), strides.toSpliced(dim, 1)), layout.numel ? shift : 0];
}

/** Broadcasts to a shape, by giving each repeated dimension a stride of 0. */
export function expand(layout: Layout, wanted: Shape): Layout {
  assertShape(Array.isArray(wanted) ? wanted.map((size: number) => (size === -1 ? 1 : size)) : wanted);
  const added = wanted.length - layout.shape.length;
  const own = (dim: number) => layout.shape[dim - added];
  const shape = wanted.map((size, dim) => (size === -1 ? (own(dim) ?? -1) : size));
  if (added < 0 || shape.some((size, dim) => size < 0 || (size !== own(dim) && (own(dim) ?? 1) !== 1))) {
    throw new KernelError(
      "SHAPE_MISMATCH",
      `Cannot expand ${formatShape(layout.shape)} to ${formatShape(wanted)}. Only dimensions of size 1 can ` +
        "change, and new dimensions go in front.",
    );
  }
  const strides = shape.map((size, dim) => (size === own(dim) ? layout.strides[dim - added]! : 0));
  return restride(layout, shape, strides);
}

export function squeeze(layout: Layout, dimension: number | undefined): Layout {
  const { shape, strides } = layout;
  // As in PyTorch, a tensor with no dimensions accepts 0 and -1.
  const only = dimension === undefined ? undefined : position("dim", dimension, shape.length || 1);
  const stays = (_: number, dim: number) => shape[dim] !== 1 || dim !== (only ?? dim);
  return restride(layout, shape.filter(stays), strides.filter(stays));
}

export function unsqueeze(layout: Layout, dimension: number): Layout {
  const dim = position("dim", dimension, layout.shape.length + 1);
  const shape = layout.shape.toSpliced(dim, 0, 1);
  assertShape(shape);
  const stride = (layout.shape[dim] ?? 1) * (layout.strides[dim] ?? 1);
  return restride(layout, shape, layout.strides.toSpliced(dim, 0, stride));
}

/** Fills in a size of -1, and checks that the shape holds as many elements as the layout. */
export function resolveShape(layout: Layout, wanted: Shape): Shape {
  const unknown = Array.isArray(wanted) ? wanted.indexOf(-1) : -1;
  const known = unknown < 0 ? wanted : wanted.with(unknown, 1);
  assertShape(known);
  const shape = unknown < 0 ? known : known.with(unknown, Math.floor(layout.numel / countElements(known)));
  if (countElements(shape) !== layout.numel) {
    const from = `${formatShape(layout.shape)} (${layout.numel} elements)`;
    throw new KernelError("SHAPE_MISMATCH", `Cannot reshape ${from} to ${formatShape(wanted)}.`);
  }
  return shape;
}

/** Undefined if no strides can express the new shape. */
export function reshape(layout: Layout, shape: Shape): Layout | undefined {
  if (layout.isContiguous) return Layout.of(layout.device, layout.dtype, shape);
  // Merge the old dimensions into evenly spaced runs; each new dimension must fall within one run.
  const runs: { size: number; stride: number }[] = [];
  layout.shape.forEach((size, dim) => {
    if (size === 1) return;
    const stride = layout.strides[dim]!;
    const outer = runs.at(-1)?.stride === size * stride ? runs.pop()!.size : 1;
    runs.push({ size: outer * size, stride });
  });
  const strides = shape.map(() => 1);
  let run = runs.pop()!;
  for (let dim = shape.length - 1; dim >= 0; dim--) {
    const size = shape[dim]!;
    if (run.size === 1) run = runs.pop() ?? run;
    if (run.size % size !== 0) return undefined;
    strides[dim] = run.stride;
    run = { size: run.size / size, stride: run.stride * size };
  }
  return restride(layout, shape, strides);
}

/** The same bytes as another dtype. If the sizes differ, the last dimension grows or shrinks. */
export function bitcast(layout: Layout, dtype: DTypeInfo, address: () => number): Layout {
  const { device, shape, strides } = layout;
  if (dtype.bytes === layout.dtype.bytes) return Layout.of(device, dtype, shape, strides);
  const last = ((shape.at(-1) ?? NaN) * layout.dtype.bytes) / dtype.bytes;
  if (!layout.isContiguous || !Number.isInteger(last) || address() % dtype.bytes !== 0) {
    throw new KernelError(
      "LAYOUT_MISMATCH",
      `To see ${layout.dtype.name} ${formatShape(shape)} as ${dtype.name}, the tensor must be contiguous, and ` +
        `both its address and the size of its last dimension must be multiples of ${dtype.bytes} bytes.`,
    );
  }
  return Layout.of(device, dtype, shape.with(-1, last));
}
