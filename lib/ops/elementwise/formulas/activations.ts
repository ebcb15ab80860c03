/** The S-shaped functions, and the activations that are built on them. */
import type { Value } from "../program/program.js";
import { exp, expm1, log1p, quickExp } from "./exponential.js";
import { byPrecision, factorial, polynomial, quickReciprocal, series } from "./floats.js";

export const sigmoid = (x: Value): Value => quickReciprocal(quickExp(x, -1).add(1));

export const silu = (x: Value): Value => x.mul(sigmoid(x));

/** The coefficient of x^(2n + 1) in the Taylor series of tanh, which follows from tanh' = 1 - tanh². */
function tanhCoefficient(n: number): number {
  const known = [1];
  for (let k = 1; k <= n; k++)
    known.push(-known.reduce((sum, c, i) => sum + c * known[k - 1 - i]!, 0) / (2 * k + 1));
  return known[n]!;
}

/** An odd function that tends to 1. Near zero, where `1 - complement` would lose digits, its Taylor series is used. */
function oddFunction(x: Value, complement: Value, limit: number, taylor: (square: Value) => Value): Value {
  const large = x.like(1).sub(complement);
  return x
    .abs()
    .lt(limit)
    .select(taylor(x.mul(x)).mul(x), x.lt(0).select(large.neg(), large));
}

export function tanh(x: Value): Value {
  const complement = quickReciprocal(quickExp(x.abs(), 2).fma(0.5, 0.5));
  return oddFunction(x, complement, 0.5, (square) => series(square, [8, 17], tanhCoefficient));
}

// Chebyshev fits of erfc(a) · e^(a²) / t, in powers of 2t - 1, where t = 1 / (1 + a / 3). They hold until erfc
// underflows, with errors of 5e-8 and 3e-17.
const ERFC_FLOAT32 = [
  0.358002323, 0.294465294, 0.196741169, 0.103478092, 0.0398669124, 0.00900193326, -0.000536402635,
  -0.00107853681, 5.91740737e-5,
];
const ERFC_FLOAT64 = [
  0.3580023023627799, 0.294464817723294, 0.19674278570136122, 0.1034890873002395, 0.039842587096062566,
  0.008942411540001312, -0.0004041388814187101, -0.0010113539796985376, -0.00018276984288669756,
  9.22591208239337e-5, 3.58535330055355e-5, -1.0131949637095587e-5, -5.822556010540604e-6,
  1.5807112177340738e-6, 9.198974021933145e-7, -3.282745734856957e-7, -1.3387367919642278e-7,
  7.192880553374727e-8, 1.4325974817343867e-8, -1.2399179302309316e-8, -4.992043953501836e-10,
  1.0153196937069357e-9,
];

/** factor · erfc(|x| · scale). Both constants fold into the formula's own, and cost no instruction. */
function erfcOfMagnitude(x: Value, scale = 1, factor = 1): Value {
  const t = quickReciprocal(x.abs().fma(scale / 3, 1));
  const coefficients = byPrecision(x, ERFC_FLOAT32, ERFC_FLOAT64).map((coefficient) => coefficient * factor);
  return polynomial(t.fma(2, -1), coefficients)
    .mul(t)
    .mul(quickExp(x.mul(x), -scale * scale));
}

export function erf(x: Value): Value {
  const coefficient = (n: number) => (2 * (-1) ** n) / (Math.sqrt(Math.PI) * factorial(n) * (2 * n + 1));
  return oddFunction(x, erfcOfMagnitude(x), 0.6, (square) => series(square, [7, 13], coefficient));
}

export function gelu(x: Value): Value {
  const tail = erfcOfMagnitude(x, Math.SQRT1_2, 0.5);
  return x.mul(x.lt(0).select(tail, x.like(1).sub(tail)));
}

/** x · (1 + tanh(u)) / 2, which equals x · sigmoid(2u). */
export function geluByTanh(x: Value): Value {
  const scale = 2 * Math.sqrt(2 / Math.PI);
  return x.mul(
    sigmoid(
      x
        .mul(x)
        .fma(0.044715 * scale, scale)
        .mul(x),
    ),
  );
}

export const elu = (x: Value, alpha: Value): Value => x.gt(0).select(x, expm1(x).mul(alpha));

export function softplus(x: Value, beta: Value, threshold: Value): Value {
  const scaled = x.mul(beta);
  return scaled.gt(threshold).select(x, log1p(exp(scaled)).div(beta));
}
