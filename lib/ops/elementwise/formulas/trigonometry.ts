/** Sine, cosine and tangent. Each writes its argument as a number of quarter turns and an angle within ±π/4. */
import type { Value } from "../program/program.js";
import { exactProduct } from "./exponential.js";
import { byPrecision, factorial, partsOf, series } from "./floats.js";

const HALF_PI = [Math.PI / 2, 6.123233995736766e-17, -1.4973849048591698e-33] as const;

const PIECE_BITS = 53;
/** The pieces are multiplied by 2 to this power, since the last ones would otherwise be too small for a double. */
const PIECE_SCALE = 200;

/** 1 / 2π as a sum of `count` doubles, from Machin's formula: π = 16 · atan(1/5) - 4 · atan(1/239). */
function turnsPerRadian(count: number): number[] {
  const precision = BigInt((count + 1) * PIECE_BITS);
  const arccot = (x: bigint) => {
    let sum = 0n;
    for (let n = 1n, power = (1n << precision) / x; power !== 0n; n += 2n, power /= -x * x) sum += power / n;
    return sum;
  };
  const bits = (1n << (2n * precision)) / (32n * arccot(5n) - 8n * arccot(239n));
  return Array.from({ length: count }, (_, i) => {
    const piece = BigInt.asUintN(PIECE_BITS, bits >> BigInt((count - i) * PIECE_BITS));
    return Number(piece) * 2 ** (PIECE_SCALE - (i + 1) * PIECE_BITS);
  });
}

type Reduced = [quarters: Value, angle: Value];

/** Payne and Hanek's method: multiply by enough digits of 1 / 2π, exactly, and drop the whole turns. */
function reduceLarge(x: Value): Reduced {
  const fraction = (turns: Value) => turns.sub(turns.round());
  const scaled = x.convert("f64").mul(2 ** -PIECE_SCALE);
  const turns = turnsPerRadian(byPrecision(x, 4, 21))
    .flatMap((piece) => exactProduct(scaled, piece).map(fraction))
    .reduce((sum, part) => fraction(sum.add(part)));
  const quarters = turns.mul(4).round();
  return [quarters.convert(x.type), turns.fma(4, quarters.neg()).mul(HALF_PI[0]).convert(x.type)];
}

/** Cody and Waite's method: subtract a multiple of π/2 in three parts. */
function reduce(x: Value): Reduced {
  const quarters = x.mul(2 / Math.PI).round();
  const angle = partsOf(x, HALF_PI).reduce((rest, part) => quarters.fma(-part, rest), x);
  const isLarge = x.abs().gt(byPrecision(x, 2 ** 17, 2 ** 40));
  return isLarge.branch(() => reduceLarge(x), [quarters, angle]);
}

function sineAndCosine(angle: Value): [Value, Value] {
  const square = angle.mul(angle);
  const sine = series(square, [4, 8], (n) => (-1) ** (n + 1) / factorial(2 * n + 3));
  return [sine.mul(square).fma(angle, angle), series(square, [6, 9], (n) => (-1) ** n / factorial(2 * n))];
}

/** Whether an integer, modulo `period`, is in the upper half of that range. */
function inUpperHalf(integer: Value, period: number): Value {
  const periods = integer.mul(1 / period);
  return periods.sub(periods.floor()).ge(0.5);
}

function sineOf([quarters, angle]: Reduced): Value {
  const [sine, cosine] = sineAndCosine(angle);
  const magnitude = inUpperHalf(quarters, 2).select(cosine, sine);
  return inUpperHalf(quarters, 4).select(magnitude.neg(), magnitude);
}

export const sin = (x: Value): Value => sineOf(reduce(x));

export function cos(x: Value): Value {
  const [quarters, angle] = reduce(x);
  return sineOf([quarters.add(1), angle]);
}

export function tan(x: Value): Value {
  const [quarters, angle] = reduce(x);
  const [sine, cosine] = sineAndCosine(angle);
  const isOdd = inUpperHalf(quarters, 2);
  return isOdd.select(cosine.neg(), sine).div(isOdd.select(sine, cosine));
}
