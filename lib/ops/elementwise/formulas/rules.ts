/** How each kind of op chooses the dtype that it computes in and the dtype of its result. */
import { KernelError } from "../../../base/errors.js";
import type { DTypeInfo } from "../../../runtime/tensor/dtype.js";
import { categoryOf, floatTypeOf, resultType, WEIGHT } from "../../common/promotion.js";
import { isFloatType, type Value } from "../program/program.js";
import { BOOL, cast, numeric, resultOf, widen, wrap, type Term } from "../program/terms.js";

/** Builds the result of the op of this name. */
export type Rule = (op: string, terms: Term[]) => Term;

export type Compute = (...values: Value[]) => Value;

const CATEGORIES = ["bool", "integer", "float"] as const;
type Category = (typeof CATEGORIES)[number];

function compute(terms: Term[], dtype: DTypeInfo, formula: Compute): Term {
  // As in PyTorch, a number is not rounded to 16 bits before arithmetic, but a tensor is.
  const values = terms.map((term) => numeric((term.weight === WEIGHT.number ? widen : cast)(term, dtype)));
  return resultOf(terms, dtype, wrap(formula(...values), dtype));
}

/** Computes in the operands' promoted dtype, with the formula for its category. A bool counts as 0 or 1. */
export function byCategory(formulas: Partial<Record<Category, Compute>>): Rule {
  return (op, terms) => {
    const dtype = resultType(op, terms);
    const formula = formulas[CATEGORIES[categoryOf(dtype)]!];
    if (formula) return compute(terms, dtype, formula);
    throw new KernelError(
      "DTYPE_MISMATCH",
      `${op} takes ${Object.keys(formulas).join(" or ")} tensors, not ${dtype.name}. Convert with \`.to(dtype)\`.`,
    );
  };
}

export const anyDType = (formula: Compute): Rule =>
  byCategory({ bool: formula, integer: formula, float: formula });
export const notBool = (formula: Compute): Rule => byCategory({ integer: formula, float: formula });
export const bitwise = (formula: Compute): Rule => byCategory({ bool: formula, integer: formula });

/** Leaves integers as they are. */
export const rounding = (float: Compute): Rule => byCategory({ integer: (x) => x, float });

/** Gives float32 for integers and bools. */
export const floating =
  (formula: Compute): Rule =>
  (op, terms) =>
    compute(terms, floatTypeOf(resultType(op, terms)), formula);

/** Makes each call refuse a number that would wrap around in `dtype`. */
function refuseWrapping(terms: Term[], dtype: DTypeInfo): void {
  if (CATEGORIES[categoryOf(dtype)] === "integer") for (const term of terms) term.mustFit?.(dtype);
}

/** Compares in the promoted dtype, so that `eq(x, 0.1)` finds the float16 nearest to 0.1. */
export const comparison =
  (formula: Compute): Rule =>
  (op, terms) => {
    const dtype = resultType(op, terms);
    refuseWrapping(terms, dtype);
    return resultOf(terms, BOOL, formula(...terms.map((term) => numeric(cast(term, dtype)))));
  };

/** Tests a float. Every integer gives `otherwise`. */
export const floatTest =
  (otherwise: boolean) =>
  (test: Compute): Rule =>
    comparison((x) => (isFloatType(x.type) ? test(x) : otherwise ? x.eq(x) : x.ne(x)));

/** Takes anything nonzero as true. */
export const logical =
  (formula: Compute): Rule =>
  (_, terms) =>
    resultOf(terms, BOOL, formula(...terms.map((term) => cast(term, BOOL))));

/** For an op such as `maximum` or `remainder`, whose result would be wrong if a number wrapped around first. */
export const withoutWrapping =
  (rule: Rule): Rule =>
  (op, terms) => {
    const result = rule(op, terms);
    refuseWrapping(terms, result.dtype);
    return result;
  };

export const selection: Rule = (op, terms) => {
  const [condition, ...choices] = terms as [Term, Term, Term];
  if (condition.dtype !== BOOL) {
    throw new KernelError(
      "DTYPE_MISMATCH",
      `Argument "condition" of ${op} must be bool, but is ${condition.dtype.name}. Compare it with \`ne(x, 0)\`.`,
    );
  }
  const dtype = resultType(op, choices);
  const chosen = compute(choices, dtype, (a, b) => cast(condition, BOOL).select(a, b));
  return resultOf(terms, dtype, chosen.read());
};
