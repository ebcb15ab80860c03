/** `cat` and `stack`. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { wrongDevice } from "../../kernel/values.js";
import { deviceName } from "../../runtime/device/device.js";
import { overlaps } from "../../runtime/tensor/internals.js";
import { assertShape, countElements, formatShape, Layout, sameShape } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { outOf, writeResult, type OutOption } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import { cachePlans } from "../common/plan-cache.js";
import { promoteTypes } from "../common/promotion.js";
import { resolveDim } from "../common/shapes.js";

type Op = "cat" | "stack";

/** More would not fit in a call's frame. */
const MAX_SOURCES = 1024;

const concatenate = builtinOp("concatenate", [
  { name: "out", type: "tensor", role: "inout" },
  { name: "tensors", type: "tensor", list: true },
  { name: "rows", type: "int" },
]);

interface Plan {
  readonly result: Layout;
  readonly dim: number;
  /** The product of the sizes before `dim`. */
  readonly rows: number;
  /** Whether the sources' bytes can be copied as they are, all in one call. */
  readonly isPlain: boolean;
}

/** As in PyTorch, `cat` takes a tensor of shape [0] beside tensors of any shape. */
const isPlaceholder = ({ shape }: Layout) => shape.length === 1 && shape[0] === 0;

function joinedShape(op: Op, layouts: readonly Layout[], wanted: number): { shape: number[]; dim: number } {
  const parts =
    op === "cat" && !layouts.every(isPlaceholder) ? layouts.filter((it) => !isPlaceholder(it)) : layouts;
  const first = parts[0]!.shape;
  if (op === "cat" && parts.some(({ shape }) => shape.length === 0))
    throw new KernelError("SHAPE_MISMATCH", "cat cannot join tensors that have no dimensions. Use `stack`.");
  const dim = resolveDim(op, wanted, first.length + (op === "stack" ? 1 : 0));
  const fixedSizes = (shape: readonly number[]) => (op === "cat" ? shape.toSpliced(dim, 1) : shape);
  for (const { shape } of parts) {
    if (shape.length === first.length && sameShape(fixedSizes(shape), fixedSizes(first))) continue;
    throw new KernelError(
      "SHAPE_MISMATCH",
      `${op} needs shapes that are equal${op === "cat" ? ` except in dimension ${dim}` : ""}, but got ` +
        `${formatShape(first)} and ${formatShape(shape)}.`,
    );
  }
  const size = op === "cat" ? parts.reduce((sum, { shape }) => sum + shape[dim]!, 0) : parts.length;
  return { shape: fixedSizes(first).toSpliced(dim, 0, size), dim };
}

function makePlan(op: Op, wanted: number, layouts: readonly Layout[]): Plan {
  const { device } = layouts[0]!;
  const stray = layouts.find((layout) => layout.device !== device);
  if (stray)
    throw wrongDevice(
      `Tensor ${layouts.indexOf(stray)} of ${op}`,
      { device: deviceName(stray.device) },
      device,
    );
  const dtype = layouts.map((layout) => layout.dtype).reduce((a, b) => promoteTypes(op, a, b));
  const { shape, dim } = joinedShape(op, layouts, wanted);
  assertShape(shape);
  return {
    result: Layout.of(device, dtype, shape),
    dim,
    rows: countElements(shape.slice(0, dim)),
    isPlain: layouts.length <= MAX_SOURCES && layouts.every((it) => it.isContiguous && it.dtype === dtype),
  };
}

const cachedPlan = cachePlans((op: Op, dim: number, ...layouts: Layout[]) => makePlan(op, dim, layouts));

/** One copy for each source, which takes any strides and converts its dtype. */
function copyEach(op: Op, tensors: readonly Tensor[], dim: number, target: Tensor): void {
  if (tensors.some((tensor) => overlaps(target, tensor))) {
    using separate = Tensor.empty(target.shape, { dtype: target.dtype, device: target.device });
    copyEach(op, tensors, dim, separate);
    return void target.copyFrom(separate);
  }
  let start = 0;
  for (const tensor of tensors) {
    if (tensor.numel === 0) continue;
    using part =
      op === "cat" ? target.slice(dim, start, (start += tensor.shape[dim]!)) : target.select(dim, start++);
    part.copyFrom(tensor);
  }
}

function join(op: Op, tensors: readonly Tensor[], wanted: number, options: OutOption | undefined): Tensor {
  const out = outOf(op, options);
  const refuse = (): never => {
    throw invalidArgument(`Argument "tensors" of ${op}`, "an array of one Tensor or more", tensors);
  };
  const layouts: Layout[] = [];
  if (!Array.isArray(tensors) || tensors.length === 0) refuse();
  for (const tensor of tensors) layouts.push(tensor instanceof Tensor ? tensor.layout : refuse());
  const plan =
    layouts.length > MAX_SOURCES ? makePlan(op, wanted, layouts) : cachedPlan(op, wanted, ...layouts);
  return writeResult(op, plan.result, out, (target) => {
    if (plan.isPlain && target.isContiguous) concatenate(target, tensors, plan.rows);
    else copyEach(op, tensors, plan.dim, target);
  });
}

/** Joins tensors along a dimension that they have. */
export const cat = (tensors: readonly Tensor[], dim = 0, options?: OutOption): Tensor =>
  join("cat", tensors, dim, options);

/** Joins tensors of one shape along a new dimension. */
export const stack = (tensors: readonly Tensor[], dim = 0, options?: OutOption): Tensor =>
  join("stack", tensors, dim, options);
