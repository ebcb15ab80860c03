/** Exponentials, logarithms and powers. Each reduces its argument to a short range, and sums a Taylor series there. */
import { bitsOf, type Value } from "../program/program.js";
import {
  atLeast,
  atMost,
  byPrecision,
  factorial,
  formatOf,
  hasSignBit,
  isFiniteValue,
  partsOf,
  quickReciprocal,
  series,
} from "./floats.js";

const LN2 = [Math.LN2, 2.3190468138462996e-17] as const;
const LOG10E = [Math.LOG10E, 1.098319650216765e-17] as const;

/** A number with twice the precision of a float, as a sum. */
type Pair = readonly [high: Value, low: Value];

/** e^r - 1, for |r| up to ln(2) / 2. */
const expm1Near0 = (r: Value) =>
  r.mul(r).fma(
    series(r, [6, 12], (n) => 1 / factorial(n + 2)),
    r,
  );

/** Past this, 2^x is zero or infinite. */
const exp2Limit = (x: Value) => byPrecision(x, 160, 1100);

/** 2^n · e^r, where n is the integer nearest to `x · scale`, and `remainder` gives r for it. */
function exponential(x: Value, scale: number, remainder: (x: Value, n: Value) => Value): Value {
  const { mantissaBits, bias, integer } = formatOf(x);
  const limit = exp2Limit(x) / scale;
  const bounded = atMost(atLeast(x, -limit), limit);
  // Adding this rounds to an integer, and leaves n + 2 · bias in the low bits.
  const shifter = 1.5 * 2 ** mantissaBits + 2 * bias;
  const shifted = bounded.fma(scale, shifter);
  const reduced = expm1Near0(remainder(bounded, shifted.sub(shifter))).add(1);
  // 2^n may be out of range when the result is not, so it is applied as two factors.
  const exponents = shifted.bitcast(integer);
  const half = exponents.shr(1);
  const factor = (exponent: Value) => exponent.shl(mantissaBits).bitcast(x.type);
  return reduced.mul(factor(half)).mul(factor(exponents.sub(half)));
}

/** e^(x + tail), where `tail` is below the precision of `x`. */
export function exp(x: Value, tail?: Value): Value {
  const [high, low] = partsOf(x, LN2);
  return exponential(x, Math.LOG2E, (bounded, n) => n.fma(-high, bounded).add(n.fma(-low, tail ?? 0)));
}

export const exp2 = (x: Value): Value => exponential(x, 1, (bounded, n) => bounded.sub(n).mul(Math.LN2));

export const expm1 = (x: Value): Value => x.abs().lt(0.34).select(expm1Near0(x), exp(x).sub(1));

/** e^(x · scale) in two instructions for float32, where the error is about 2 + |x · scale| ulp. */
export const quickExp = (x: Value, scale = 1): Value =>
  x.type === "f32" ? x.mul(scale * Math.LOG2E).quickExp2() : exp(x.mul(scale));

/** Writes a positive, finite `x` as 2^exponent · m, with m from √½ to √2, and gives ln(m) as high + low. */
function splitLogarithm(x: Value): { exponent: Value; high: Value; low: Value } {
  const { mantissaBits, bias, integer } = formatOf(x);
  const isSubnormal = x.lt(2 ** (1 - bias));
  const bits = isSubnormal.select(x.mul(2 ** mantissaBits), x).bitcast(integer);
  const power = bits.sub(bitsOf(x.type, Math.SQRT1_2)).shr(mantissaBits);
  const f = bits.sub(power.shl(mantissaBits)).bitcast(x.type).sub(1);
  // ln(1 + f) = 2 · atanh(s), where s = f / (2 + f). `error` is what rounding took from s.
  const inverse = quickReciprocal(f.add(2));
  const s = f.mul(inverse);
  const error = s.neg().fma(f, s.fma(-2, f)).mul(inverse);
  const square = s.mul(s);
  const higherTerms = series(square, [5, 11], (n) => 2 / (2 * n + 3)).mul(square);
  return {
    exponent: power.convert(x.type).sub(isSubnormal.select(x.like(mantissaBits), 0)),
    high: s.add(s),
    low: higherTerms.fma(s, square.fma(2, 2).mul(error)),
  };
}

/** A logarithm of `x`, given what it is for a positive, finite `x`. */
function completeLogarithm(x: Value, ordinary: Value): Value {
  const ifPositive = x.lt(Infinity).select(ordinary, x);
  return x.gt(0).select(ifPositive, x.eq(0).select(x.like(-Infinity), NaN));
}

export function log(x: Value): Value {
  const { exponent, high, low } = splitLogarithm(x);
  const ln2 = partsOf(x, LN2);
  return completeLogarithm(x, exponent.fma(ln2[0], exponent.fma(ln2[1], low).add(high)));
}

export function log2(x: Value): Value {
  const { exponent, high, low } = splitLogarithm(x);
  return completeLogarithm(x, high.add(low).fma(Math.LOG2E, exponent));
}

/** |a| is at least |b|, or a is zero. */
function exactSum(a: Value, b: Value): Pair {
  const sum = a.add(b);
  return [sum, a.sub(sum).add(b)];
}

export function exactProduct(a: Value, b: Value | number): Pair {
  const product = a.mul(b);
  return [product, a.fma(b, product.neg())];
}

function preciseLog(x: Value): Pair {
  const { exponent, high, low } = splitLogarithm(x);
  const ln2 = partsOf(x, LN2);
  const [whole, wholeError] = exactProduct(exponent, ln2[0]);
  const [sum, sumError] = exactSum(whole, high);
  return exactSum(sum, exponent.fma(ln2[1], wholeError).add(sumError).add(low));
}

/** Precise enough to be exact for the powers of ten. */
export function log10(x: Value): Value {
  const [high, low] = preciseLog(x);
  const factor = partsOf(x, LOG10E);
  return completeLogarithm(x, high.fma(factor[0], high.fma(factor[1], low.mul(factor[0]))));
}

export function log1p(x: Value): Value {
  const sum = x.add(1);
  const lost = x.sub(sum.sub(1)).mul(quickReciprocal(sum));
  return log(sum).add(isFiniteValue(lost).select(lost, 0));
}

/** As C's `pow`. Any error in the logarithm is multiplied by `y`, so the logarithm has twice the precision. */
export function pow(x: Value, y: Value): Value {
  const base = x.abs();
  const [high, low] = preciseLog(base);
  const [product, error] = exactProduct(y, completeLogarithm(base, high));
  const tail = product.abs().lt(exp2Limit(x)).select(y.fma(low, error), 0);
  const magnitude = base.eq(1).or(y.eq(0)).select(1, exp(product, tail));

  const isFraction = y.trunc().ne(y);
  const isOdd = y.mul(0.5).trunc().mul(2).sub(y).abs().eq(1);
  const signed = hasSignBit(x).and(isOdd).select(magnitude.neg(), magnitude);
  return x.lt(0).and(x.gt(-Infinity)).and(isFraction).select(NaN, signed);
}
