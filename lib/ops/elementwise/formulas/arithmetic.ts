/** The arithmetic that takes more than one primitive, for floats and integers alike. */
import { isFloatType, type Value } from "../program/program.js";
import { numeric } from "../program/terms.js";
import { pow as floatPower } from "./exponential.js";
import { isNan } from "./floats.js";

/** These two give NaN if either operand is. */
export const maximum = (a: Value, b: Value): Value => a.gt(b).or(isNan(a)).select(a, b);
export const minimum = (a: Value, b: Value): Value => a.lt(b).or(isNan(a)).select(a, b);

export const sign = (x: Value): Value =>
  numeric(x.gt(0))
    .sub(numeric(x.lt(0)))
    .convert(x.type);

/** Truncating division of integers. The two divisors that trap on a CPU, 0 and -1, are never divided by. */
function divideIntegers(a: Value, b: Value): { quotient: Value; remainder: Value } {
  const traps = b.type === "u64" ? b.eq(0) : b.eq(0).or(b.eq(-1));
  const quotient = traps.select(a.mul(b), a.div(traps.select(1, b)));
  return { quotient, remainder: traps.select(0, a.sub(quotient.mul(b))) };
}

/** The remainder with the sign of the dividend. */
export const fmod = (a: Value, b: Value): Value =>
  isFloatType(a.type) ? a.rem(b) : divideIntegers(a, b).remainder;

/** Whether a truncating division that left `rest` rounded upwards. */
const roundedUp = (rest: Value, b: Value) => rest.ne(0).and(rest.lt(0).xor(b.lt(0)));

/** The remainder with the sign of the divisor. */
export function remainder(a: Value, b: Value): Value {
  const rest = fmod(a, b);
  return roundedUp(rest, b).select(rest.add(b), rest);
}

export function floorDivide(a: Value, b: Value): Value {
  if (!isFloatType(a.type)) {
    const { quotient, remainder: rest } = divideIntegers(a, b);
    return roundedUp(rest, b).select(quotient.sub(1), quotient);
  }
  // As in Python. floor(a / b) would be one too high where the quotient rounds up to an integer.
  const rest = a.rem(b);
  const truncated = a.sub(rest).div(b);
  const quotient = roundedUp(rest, b).select(truncated.sub(1), truncated);
  const floor = quotient.floor();
  return b.eq(0).select(a.div(b), quotient.sub(floor).gt(0.5).select(floor.add(1), floor));
}

export function pow(x: Value, y: Value): Value {
  if (isFloatType(x.type)) return y.ne(2).branch(() => [floatPower(x, y)], [x.mul(x)])[0];
  // Only 1 and -1 have negative powers that are integers. Those of the others truncate to 0.
  return y.lt(0).and(x.abs().ne(1)).select(0, x.power(y));
}
