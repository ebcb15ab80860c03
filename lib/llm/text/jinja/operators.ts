/** Arithmetic, concatenation and subscripts. */
import { methodOf } from "./methods.js";
import { escapeHtml, markSafe, str } from "./printing.js";
import { Text } from "./text.js";
import {
  asInteger,
  Attributes,
  Dict,
  expected,
  fail,
  hashOf,
  isList,
  isNumeric,
  isTuple,
  table,
  tuple,
  typeName,
  type List,
  type Value,
} from "./values.js";

type Operator = (a: Value, b: Value) => Value;

/** Gives an int if both sides are ints, and otherwise a float. */
const arithmetic =
  (symbol: string, apply: (a: number, b: number) => number): Operator =>
  (a, b) => {
    if (!isNumeric(a) || !isNumeric(b))
      return fail(`cannot apply ${symbol} to ${typeName(a)} and ${typeName(b)}`);
    const result = apply(Number(a), Number(b));
    if (!Number.isFinite(result)) fail(`${a} ${symbol} ${b} has no finite result`);
    if (
      typeof a === "number" ||
      typeof b === "number" ||
      symbol === "/" ||
      (symbol === "**" && Number(b) < 0)
    )
      return result;
    return Number.isSafeInteger(result) ? BigInt(result) : fail(`${a} ${symbol} ${b} is too large`);
  };

/** Has the sign of the divisor, as in Python. */
function modulo(a: number, b: number): number {
  const remainder = a % b;
  return remainder === 0 ? 0 * b : remainder < 0 === b < 0 ? remainder : remainder + b;
}

const like = (original: List, items: Value[]) => (isTuple(original) ? tuple(...items) : items);
const sum = arithmetic("+", (a, b) => a + b);
const product = arithmetic("*", (a, b) => a * b);

export function add(a: Value, b: Value): Value {
  if (a instanceof Text && b instanceof Text)
    return a.isSafe || b.isSafe ? markSafe(Text.join([a, b].map(escapeHtml))) : Text.join([a, b]);
  return isList(a) && isList(b) && isTuple(a) === isTuple(b) ? like(a, [...a, ...b]) : sum(a, b);
}

function multiply(a: Value, b: Value): Value {
  const [repeated, times] = isNumeric(a) ? [b, a] : [a, b];
  if (!(repeated instanceof Text || isList(repeated))) return product(a, b);
  const count = Math.max(asInteger(times), 0);
  if (repeated instanceof Text) return new Text(repeated.value.repeat(count), repeated.origins.repeat(count));
  return like(repeated, Array.from({ length: count }, () => repeated).flat());
}

export const OPERATORS = table<Operator>({
  "+": add,
  "-": arithmetic("-", (a, b) => a - b),
  "*": multiply,
  "/": arithmetic("/", (a, b) => a / b),
  "//": arithmetic("//", (a, b) => Math.round((a - modulo(a, b)) / b)),
  "%": arithmetic("%", modulo),
  "**": arithmetic("**", (a, b) => a ** b),
  "~": (a, b) => Text.join([str(a), str(b)]),
});

/** `object.name`: a method comes before a dict's entry of that name. */
export function getAttribute(object: Value, name: string): Value {
  if (object === undefined) fail(`cannot read "${name}" of an undefined value`);
  if (object instanceof Attributes) return object.get(name);
  return methodOf(object, name) ?? (object instanceof Dict ? object.entries.get(name)?.[1] : undefined);
}

/** `object[key]`: an entry comes before a method. */
export function getItem(object: Value, key: Value): Value {
  if (object === undefined) fail("cannot read an item of an undefined value");
  const entry =
    object instanceof Dict && !isList(key) && !(key instanceof Dict) && object.entries.get(hashOf(key));
  if (entry) return entry[1];
  if (key instanceof Text) return getAttribute(object, key.value);
  if (typeof key !== "bigint" && typeof key !== "boolean") return undefined;
  if (isList(object)) return object.at(Number(key));
  return object instanceof Text ? object.characters().at(Number(key)) : undefined;
}

/** `object[start:stop:step]`, where null stands for a bound left out. */
export function getSlice(object: Value, bounds: List): Value {
  const [start, stop, step = 1] = bounds.map((bound) => (bound === null ? undefined : asInteger(bound)));
  if (step === 0) fail("a slice's step cannot be zero");
  const pick = <Item>(items: readonly Item[]) => {
    const mirror = (index?: number) => (index === undefined ? undefined : -1 - index);
    const range = step > 0 ? items.slice(start, stop) : items.toReversed().slice(mirror(start), mirror(stop));
    return range.filter((_, index) => index % step === 0);
  };
  if (isList(object)) return like(object, pick(object));
  if (!(object instanceof Text)) return expected("a list or a string to slice", object);
  return step === 1 && !object.hasSurrogates
    ? object.slice(start ?? 0, stop)
    : Text.join(pick(object.characters()));
}
