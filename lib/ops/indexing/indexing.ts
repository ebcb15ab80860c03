/**
 * Ops that read or write where a tensor of indices says. An index out of range is never followed. On the CPU the
 * call throws; on a GPU the next read or `synchronize` does (see binding/core/index_faults.h).
 */
import { KernelError } from "../../base/errors.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { build } from "../../runtime/tensor/internals.js";
import { assertShape, formatShape, Layout, type Shape } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { checkTensor, outOf, writeResult, type OutOption } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import { DIM, tensorParameter } from "../common/lines.js";
import { cachePlans } from "../common/plan-cache.js";
import { resolveDim } from "../common/shapes.js";
import { unpackRows, type DequantizeOptions } from "../quantized/dequantize.js";
import { QuantizedMatrix } from "../quantized/matrix.js";

const indexParameter = (name: string) => tensorParameter(name, { dtype: ["int64", "int32"] });

function misfit(op: string, rule: string, shapes: Record<string, Shape>): KernelError {
  const found = Object.entries(shapes).map(([name, shape]) => `${name} has shape ${formatShape(shape)}`);
  return new KernelError("SHAPE_MISMATCH", `${op} needs ${rule}, but ${found.join(" and ")}.`);
}

/** Whether `index` has the rank of `shape` and is no larger, except along `freeDim`. An empty one always fits. */
function fitsIn(index: Layout, shape: Shape, freeDim?: number): boolean {
  const [sizes, limits] = [index.shape, shape].map((it) => (it.length > 0 ? it : [1])) as [Shape, Shape];
  if (index.numel === 0) return true;
  return (
    sizes.length === limits.length && sizes.every((size, dim) => dim === freeDim || size <= limits[dim]!)
  );
}

const WITHIN_X = "an index with as many dimensions as x, and no larger in any but dim";

/** Makes an op that reads `x` through an index. `shapeOf` checks their shapes, and gives the result's. */
function reading(
  op: string,
  nativeName: string,
  [xName, indexName]: [string, string],
  shapeOf: (x: Shape, dim: number, index: Layout) => Shape,
) {
  const out = tensorParameter("out", { role: "output" });
  const launch = builtinOp(nativeName, [out, tensorParameter(xName), DIM, indexParameter(indexName)], op);
  const resultOf = cachePlans((x: Layout, dim: number, index: Layout) => {
    const shape = shapeOf(x.shape, dim, index);
    assertShape(shape);
    return Layout.of(x.device, x.dtype, shape);
  });
  return (x: Tensor, dim: number, index: Tensor, options: OutOption | undefined): Tensor => {
    checkTensor(op, xName, x);
    checkTensor(op, indexName, index);
    const along = resolveDim(op, dim, x.shape.length);
    return writeResult(op, resultOf(x.layout, along, index.layout), outOf(op, options), (target) =>
      launch(target, x, along, index),
    );
  };
}

const runGather = reading("gather", "gather", ["x", "index"], (x, dim, index) => {
  if (!fitsIn(index, x, dim)) throw misfit("gather", WITHIN_X, { x, index: index.shape });
  return index.shape;
});

const runIndexSelect = reading("indexSelect", "index_select", ["x", "index"], (x, dim, index) => {
  if (index.shape.length > 1 || (x.length === 0 && index.numel !== 1))
    throw misfit("indexSelect", "a vector of indices into a dimension of x", { x, index: index.shape });
  return x.length === 0 ? x : x.with(dim, index.numel);
});

const runEmbedding = reading("embedding", "index_select", ["weight", "ids"], (weight, _, ids) => {
  if (weight.length !== 2) throw misfit("embedding", "a weight of two dimensions", { weight });
  return [...ids.shape, weight[1]!];
});

/** `result[i][j] = x[i][index[i][j]]`, for `dim` 1. The result has the shape of `index`. */
export function gather<D extends DType>(
  x: Tensor<D>,
  dim: number,
  index: Tensor,
  options?: OutOption,
): Tensor<D> {
  return runGather(x, dim, index, options) as Tensor<D>;
}

/** The slices of `x` along `dim` that the vector `index` names. */
export function indexSelect<D extends DType>(
  x: Tensor<D>,
  dim: number,
  index: Tensor,
  options?: OutOption,
): Tensor<D> {
  return runIndexSelect(x, dim, index, options) as Tensor<D>;
}

/** The row of `weight` for each of `ids`, as a new last dimension. */
export function embedding<D extends DType>(ids: Tensor, weight: Tensor<D>, options?: OutOption): Tensor<D>;
/** Only the rows that are asked for are unpacked, by default to float32. */
export function embedding(ids: Tensor, weight: Tensor | QuantizedMatrix, options?: DequantizeOptions): Tensor;
export function embedding(
  ids: Tensor,
  weight: Tensor | QuantizedMatrix,
  options?: DequantizeOptions,
): Tensor {
  if (!(weight instanceof QuantizedMatrix)) return runEmbedding(weight, 0, ids, options);
  checkTensor("embedding", "ids", ids);
  return unpackRows("embedding", weight, ids, options);
}

const launchScatter = builtinOp("scatter", [
  tensorParameter("out", { role: "output", inPlace: "x" }),
  tensorParameter("x"),
  DIM,
  indexParameter("index"),
  tensorParameter("source", { dtypeOf: "x" }),
]);

const planScatter = cachePlans((x: Layout, dim: number, index: Layout, source: Layout | undefined) => {
  if (!fitsIn(index, x.shape, dim)) throw misfit("scatter", WITHIN_X, { x: x.shape, index: index.shape });
  if (source && !fitsIn(index, source.shape))
    throw misfit("scatter", "a source that covers the index", { index: index.shape, source: source.shape });
  return { result: x.packed(), scalar: Layout.of(x.device, x.dtype, []) };
});

/**
 * A copy of `x` in which `result[i][index[i][j]] = source[i][j]`, for `dim` 1. Where an index repeats, the last value
 * is kept. With `{ out: x }` it works in place, and copies nothing.
 */
export function scatter<D extends DType>(
  x: Tensor<D>,
  dim: number,
  index: Tensor,
  source: Tensor | number,
  options?: OutOption,
): Tensor<D> {
  checkTensor("scatter", "x", x);
  checkTensor("scatter", "index", index);
  const isNumber = typeof source === "number";
  if (!isNumber) checkTensor("scatter", "source", source);
  const along = resolveDim("scatter", dim, x.shape.length);
  const { result, scalar } = planScatter(x.layout, along, index.layout, isNumber ? undefined : source.layout);
  return writeResult("scatter", result, outOf("scatter", options), (target) => {
    if (!isNumber) return launchScatter(target, x, along, index, source);
    using value = build(scalar, (tensor) => tensor.fill(source));
    return launchScatter(target, x, along, index, value);
  }) as Tensor<D>;
}
