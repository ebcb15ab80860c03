/** The grammar of the JSON numbers in a range. */
import { either, NOTHING, type Expression, type Rules } from "./rules.js";

/** Digits are limited, so that a model cannot go on with one number for ever. */
const LARGEST = 1e20;
const DECIMALS = 17;

/** `value` times 10 to the `decimals`, rounded up. It works on the decimal text, which is exact. */
function scaledUp(value: number, decimals: number): bigint {
  const [mantissa, exponent] = value.toExponential().split("e") as [string, string];
  const shift = Number(exponent) + decimals - (mantissa.split(".")[1]?.length ?? 0);
  const digits = BigInt(mantissa.replace(".", ""));
  if (shift >= 0) return digits * 10n ** BigInt(shift);
  const divisor = 10n ** BigInt(-shift);
  return digits / divisor + (digits % divisor > 0n ? 1n : 0n);
}

/** The digit strings from `low` to `high`, which are equally long. The last `decimals` digits follow a point. */
function digitsBetween(rules: Rules, low: string, high: string, decimals: number): Expression {
  if (low === "") return NOTHING;
  return rules.once(`digits ${low} ${high} ${decimals}`, () => {
    const [first, last] = [Number(low[0]), Number(high[0])];
    const [lowRest, highRest] = [low.slice(1), high.slice(1)];
    const [zeros, nines] = ["0".repeat(lowRest.length), "9".repeat(lowRest.length)];
    const branch = (from: number, to: number, least: string, most: string) =>
      from > to ? undefined : `[${from}-${to}] ${digitsBetween(rules, least, most, decimals)}`;
    const digits =
      first === last
        ? branch(first, last, lowRest, highRest)
        : either([
            lowRest === zeros ? undefined : branch(first, first, lowRest, nines),
            branch(first + Number(lowRest !== zeros), last - Number(highRest !== nines), zeros, nines),
            highRest === nines ? undefined : branch(last, last, zeros, highRest),
          ]);
    const mayEnd = low.length <= decimals && BigInt(low) === 0n;
    const point = low.length === decimals ? '"." ' : "";
    return rules.add(`${point}${digits}${mayEnd ? ` | ${NOTHING}` : ""}`);
  });
}

/** Numbers without a sign. `low` and `high` are scaled by 10 to the `decimals`. */
function magnitudes(rules: Rules, low: bigint, high: bigint, decimals: number): Expression | undefined {
  if (low > high) return undefined;
  const [least, most] = [low, high].map((end) => String(end).padStart(decimals + 1, "0")) as [string, string];
  const choices = [];
  for (let length = least.length; length <= most.length; length++) {
    const from = length === least.length ? least : "1".padEnd(length, "0");
    choices.push(digitsBetween(rules, from, length === most.length ? most : "9".repeat(length), decimals));
  }
  return either(choices);
}

/** The numbers from `minimum` to `maximum`, both included. */
export function numberRule(rules: Rules, minimum: number, maximum: number, isInteger: boolean) {
  if (minimum > LARGEST || maximum < -LARGEST) return undefined;
  const decimals = isInteger ? 0 : DECIMALS;
  const low = scaledUp(Math.max(minimum, -LARGEST), decimals);
  const high = -scaledUp(-Math.min(maximum, LARGEST), decimals);
  const negative = magnitudes(rules, high < 0n ? -high : 1n, -low, decimals);
  const plain = either([
    magnitudes(rules, low > 0n ? low : 0n, high, decimals),
    negative && `"-" ${negative}`,
  ]);
  const takesExponent = !isInteger && minimum === -Infinity && maximum === Infinity;
  return plain && rules.add(takesExponent ? `${plain} ([eE] [+\\-]? [0-9] [0-9]?)?` : plain);
}
