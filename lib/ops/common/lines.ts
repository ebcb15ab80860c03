/** What the ops that work along a dimension share: their dtypes, and results of values with their indices. */
import { checkOptions } from "../../base/arguments.js";
import type { Parameter } from "../../kernel/signature.js";
import { DTYPES, dtypeInfo, type DType } from "../../runtime/tensor/dtype.js";
import { build } from "../../runtime/tensor/internals.js";
import type { Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import type { AnyDType } from "../../runtime/tensor/typing.js";
import { checkOut, checkTensor } from "./arguments.js";

export const INT64 = dtypeInfo("int64");
export const FLOAT_DTYPES: readonly DType[] = ["float32", "float16", "bfloat16", "float64"];
/** All but float8, which is only for storage. */
export const NUMBER_DTYPES = [...new Set([...FLOAT_DTYPES, ...DTYPES.keys()])].filter(
  (name) => !name.startsWith("float8"),
);

/** A tensor parameter that takes any view. */
export const tensorParameter = (name: string, more?: Partial<Parameter>): Parameter => ({
  name,
  type: "tensor",
  layout: "strided",
  ...more,
});

export const DIM: Parameter = { name: "dim", type: "int" };

/** Elements of a tensor, and their positions along a dimension. */
export interface ValuesAndIndices<D extends DType = AnyDType> {
  values: Tensor<D>;
  indices: Tensor<"int64">;
}

export interface PairOutOption {
  /** Receives the results. The tensors have their shapes, dtypes and device. */
  out?: ValuesAndIndices;
}

export interface PairLayouts {
  readonly values: Layout;
  readonly indices: Layout;
}

export const pairLayouts = (values: Layout): PairLayouts => ({ values, indices: values.packed(INT64) });

const PAIR_KEYS = ["values", "indices"];

/** As `writeResult`, for an op that gives values and indices. */
export function writePair(
  op: string,
  layouts: PairLayouts,
  out: ValuesAndIndices | undefined,
  write: (values: Tensor, indices: Tensor) => void,
): ValuesAndIndices {
  if (out === undefined) {
    let indices!: Tensor<"int64">;
    const values = build(layouts.values, (first) => {
      indices = build(layouts.indices, (second) => write(first, second)) as Tensor<"int64">;
    });
    return { values, indices };
  }
  checkOptions(`${op}'s "out"`, out, PAIR_KEYS);
  const { values, indices } = out;
  checkTensor(op, "out.values", values);
  checkTensor(op, "out.indices", indices);
  checkOut(op, values, layouts.values);
  checkOut(op, indices, layouts.indices);
  write(values, indices);
  return { values, indices };
}
