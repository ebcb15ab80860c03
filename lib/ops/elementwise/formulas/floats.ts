/** What the formulas need to know about float32 and float64, so that each is written once for both. */
import type { Value, ValueLike } from "../program/program.js";

const FORMATS = {
  f32: { mantissaBits: 23, bias: 127, integer: "s32", round: Math.fround },
  f64: { mantissaBits: 52, bias: 1023, integer: "s64", round: Number },
} as const;

export const formatOf = ({ type }: Value) => FORMATS[type as keyof typeof FORMATS];

/** The choice that suits the precision of `x`. */
export const byPrecision = <Choice>(x: Value, single: Choice, double: Choice): Choice =>
  x.type === "f32" ? single : double;

/** Splits a constant that is given as a sum of doubles into as many floats of the precision of `x`. */
export function partsOf<Parts extends readonly number[]>(x: Value, constant: Parts): Parts {
  if (x.type === "f64") return constant;
  let rest = 0;
  return constant.map((part) => {
    const rounded = Math.fround((rest += part));
    rest -= rounded;
    return rounded;
  }) as readonly number[] as Parts;
}

/** By Horner's rule. The constant coefficient comes first. */
export const polynomial = (x: Value, coefficients: readonly number[]): Value =>
  coefficients.slice(0, -1).reduceRight((sum, term) => sum.fma(x, term), x.like(coefficients.at(-1)!));

/** A power series in `x`, with as many terms as its precision needs: `terms` is for float32 and for float64. */
export const series = (x: Value, terms: [number, number], coefficient: (n: number) => number): Value =>
  polynomial(
    x,
    Array.from({ length: byPrecision(x, ...terms) }, (_, n) => coefficient(n)),
  );

export const factorial = (n: number): number => (n < 2 ? 1 : n * factorial(n - 1));

export const isNan = (x: Value): Value => x.ne(x);
export const isFiniteValue = (x: Value): Value => x.abs().lt(Infinity);

/** Unlike `x.lt(0)`, true for -0. */
export const hasSignBit = (x: Value): Value => x.bitcast(formatOf(x).integer).lt(0);

/** These two keep a NaN in `x`. */
export const atLeast = (x: Value, low: ValueLike): Value => x.lt(low).select(low, x);
export const atMost = (x: Value, high: ValueLike): Value => x.gt(high).select(high, x);

/** One instruction for float32. `x` and its reciprocal must not be subnormal, unless zero will do for them. */
export const quickReciprocal = (x: Value): Value =>
  x.type === "f32" ? x.quickReciprocal() : x.like(1).div(x);
