/** Sums, means, extremes and cumulative sums. */
import { checkOptions, isPlainObject } from "../../base/arguments.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import type { Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { checkTensor, outOf, writeResult, type OutOption } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import {
  DIM,
  FLOAT_DTYPES,
  INT64,
  NUMBER_DTYPES,
  tensorParameter,
  writePair,
  type PairOutOption,
  type ValuesAndIndices,
} from "../common/lines.js";
import { cachePlans } from "../common/plan-cache.js";
import { resolveDim } from "../common/shapes.js";
import { planReduction, withLines, type Dims } from "./plan.js";

interface KeepDimOption {
  /** Leaves each reduced dimension in the result, with size 1. */
  keepDim?: boolean;
}
export type ReduceOptions = KeepDimOption & OutOption;
export type ExtremeOptions = KeepDimOption & PairOutOption;

const OPTIONS = ["keepDim", "out"];

/** Lets the options take the place of a `dim` that is left out. */
function withOptionalDim<Dim, Options, Result>(
  op: string,
  reduce: (x: Tensor, dim?: Dim, options?: Options) => Result,
) {
  return (x: Tensor, dim?: Dim | Options, options?: Options): Result => {
    checkTensor(op, "x", x);
    const hasNoDim = options === undefined && isPlainObject(dim);
    return hasNoDim ? reduce(x, undefined, dim as Options) : reduce(x, dim as Dim, options);
  };
}

function summing(op: "sum" | "mean") {
  const launch = builtinOp(
    "sum",
    [
      tensorParameter("out", { role: "output" }),
      tensorParameter("x", { dtype: op === "sum" ? NUMBER_DTYPES : FLOAT_DTYPES }),
      DIM,
      { name: "averages", type: "bool" },
    ],
    op,
  );
  return withOptionalDim(op, (x, dims?: Dims, options?: ReduceOptions) => {
    const out = outOf(op, options, OPTIONS);
    const plan = planReduction(op, x, dims, options?.keepDim);
    return writeResult(op, plan.values, out, (target) =>
      withLines(x, plan, (lines) => launch(target, lines, plan.dim, op === "mean")),
    );
  });
}

const EXTREME_PARAMETERS = [
  tensorParameter("values", { role: "output", optional: true }),
  tensorParameter("indices", { role: "output", optional: true }),
  tensorParameter("x", { dtype: NUMBER_DTYPES }),
  DIM,
  { name: "largest", type: "bool" } as const,
];

function extreme(op: "max" | "min") {
  const launch = builtinOp("extreme", EXTREME_PARAMETERS, op);
  return withOptionalDim(op, (x, dim?: number, options?: ReduceOptions | ExtremeOptions) => {
    if (options !== undefined) checkOptions(op, options, OPTIONS);
    if (dim === undefined) {
      const plan = planReduction(op, x, dim, options?.keepDim);
      return writeResult(op, plan.values, outOf(op, options as ReduceOptions, OPTIONS), (values) =>
        withLines(x, plan, (lines) => launch(values, null, lines, plan.dim, op === "max")),
      );
    }
    const plan = planReduction(op, x, resolveDim(op, dim, x.shape.length), options?.keepDim);
    return writePair(op, plan, (options as ExtremeOptions | undefined)?.out, (values, indices) =>
      launch(values, indices, x, plan.dim, op === "max"),
    );
  });
}

function positionOfExtreme(op: "argmax" | "argmin") {
  const launch = builtinOp("extreme", EXTREME_PARAMETERS, op);
  return withOptionalDim(op, (x, dim?: number, options?: ReduceOptions) => {
    const out = outOf(op, options, OPTIONS);
    const plan = planReduction(
      op,
      x,
      dim === undefined ? dim : resolveDim(op, dim, x.shape.length),
      options?.keepDim,
    );
    return writeResult(op, plan.indices, out, (indices) =>
      withLines(x, plan, (lines) => launch(null, indices, lines, plan.dim, op === "argmax")),
    );
  });
}

/** The dtype of a sum: integers and booleans add up as int64. */
type SumDType<D extends DType> = unknown extends D ? D : D extends `${string}float${string}` ? D : "int64";

interface Sum {
  <D extends DType>(x: Tensor<D>, dim?: Dims, options?: ReduceOptions): Tensor<SumDType<D>>;
  <D extends DType>(x: Tensor<D>, options: ReduceOptions): Tensor<SumDType<D>>;
}

interface Extreme {
  <D extends DType>(x: Tensor<D>, options?: ReduceOptions): Tensor<D>;
  <D extends DType>(x: Tensor<D>, dim: number, options?: ExtremeOptions): ValuesAndIndices<D>;
}

interface PositionOfExtreme {
  (x: Tensor, dim?: number, options?: ReduceOptions): Tensor<"int64">;
  (x: Tensor, options: ReduceOptions): Tensor<"int64">;
}

/** The sum over one dimension, several or all. Integers and booleans give int64. */
export const sum: Sum = summing("sum");
/** The mean of floats over one dimension, several or all. */
export const mean: Sum = summing("mean");
/** The largest element; or, with `dim`, the largest along it and their indices. NaN beats every number. */
export const max = extreme("max") as Extreme;
/** The smallest element; or, with `dim`, the smallest along it and their indices. NaN beats every number. */
export const min = extreme("min") as Extreme;
/** The index of the first largest element along `dim`, or in the flattened tensor. */
export const argmax: PositionOfExtreme = positionOfExtreme("argmax");
/** The index of the first smallest element along `dim`, or in the flattened tensor. */
export const argmin: PositionOfExtreme = positionOfExtreme("argmin");

const scan = builtinOp("cumsum", [
  tensorParameter("out", { role: "output", inPlace: "x" }),
  tensorParameter("x", { dtype: [...FLOAT_DTYPES, "int64"] }),
  DIM,
]);
const scanResult = cachePlans((x: Layout) => x.packed(x.dtype.isFloat ? x.dtype : INT64));

/** The running sums along `dim`. Integers and booleans give int64. */
export function cumsum<D extends DType>(x: Tensor<D>, dim: number, options?: OutOption): Tensor<SumDType<D>> {
  checkTensor("cumsum", "x", x);
  const along = resolveDim("cumsum", dim, x.shape.length);
  const result = scanResult(x.layout);
  return writeResult("cumsum", result, outOf("cumsum", options), (target) =>
    scan(target, result.dtype === x.layout.dtype ? x : target.copyFrom(x), along),
  ) as Tensor<SumDType<D>>;
}
