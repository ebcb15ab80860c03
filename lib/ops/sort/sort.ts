/** Sorting and top-k. Both are stable, and count NaN as larger than every number. */
import { checkOptions, invalidArgument } from "../../base/arguments.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { formatShape, Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { checkTensor } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import {
  DIM,
  NUMBER_DTYPES,
  pairLayouts,
  tensorParameter,
  writePair,
  type PairOutOption,
  type ValuesAndIndices,
} from "../common/lines.js";
import { cachePlans } from "../common/plan-cache.js";
import { resolveDim } from "../common/shapes.js";

export interface SortOptions extends PairOutOption {
  /** By default the last. */
  dim?: number;
  descending?: boolean;
}

export interface TopkOptions extends PairOutOption {
  /** By default the last. */
  dim?: number;
  /** With false, gives the smallest elements. */
  largest?: boolean;
}

/** `direction` is the op's name for the option that puts the largest first. */
function sorting(op: string, direction: string) {
  const known = ["dim", direction, "out"];
  const launch = builtinOp(
    "sort",
    [
      tensorParameter("values", { role: "output" }),
      tensorParameter("indices", { role: "output" }),
      tensorParameter("x", { dtype: NUMBER_DTYPES }),
      DIM,
      { name: direction, type: "bool" },
    ],
    op,
  );
  const resultsOf = cachePlans((x: Layout, dim: number, k: number | undefined) => {
    const length = x.shape[dim] ?? 1;
    if (k !== undefined && k > length) {
      const limit = `at most ${length}, the size of dimension ${dim} of ${formatShape(x.shape)}`;
      throw invalidArgument(`Argument "k" of ${op}`, limit, k);
    }
    const shape = x.shape.map((size, i) => (i === dim ? (k ?? size) : size));
    return pairLayouts(Layout.of(x.device, x.dtype, shape));
  });
  return (x: Tensor, k: number | undefined, descending: boolean, options?: SortOptions | TopkOptions) => {
    checkTensor(op, "x", x);
    if (options !== undefined) checkOptions(op, options, known);
    const dim = resolveDim(op, options?.dim ?? -1, x.shape.length);
    return writePair(op, resultsOf(x.layout, dim, k), options?.out, (values, indices) =>
      launch(values, indices, x, dim, descending),
    );
  };
}

const runSort = sorting("sort", "descending");
const runTopk = sorting("topk", "largest");

/** Sorts along one dimension. Equal elements keep their order. */
export function sort<D extends DType>(x: Tensor<D>, options?: SortOptions): ValuesAndIndices<D> {
  return runSort(x, undefined, options?.descending ?? false, options) as ValuesAndIndices<D>;
}

/** The `k` largest elements along one dimension, largest first. Of equal elements, the earlier come first. */
export function topk<D extends DType>(x: Tensor<D>, k: number, options?: TopkOptions): ValuesAndIndices<D> {
  if (!Number.isInteger(k) || k < 0) throw invalidArgument('Argument "k" of topk', "a whole number", k);
  return runTopk(x, k, options?.largest ?? true, options) as ValuesAndIndices<D>;
}
