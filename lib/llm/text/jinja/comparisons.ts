/** Python's equality, ordering and `in`. */
import { Text } from "./text.js";
import {
  asText,
  Dict,
  fail,
  hashOf,
  isList,
  isNumeric,
  isTuple,
  listOf,
  table,
  typeName,
  type Value,
} from "./values.js";

export function equals(a: Value, b: Value): boolean {
  if (a instanceof Text && b instanceof Text) return a.value === b.value;
  if (isNumeric(a) && isNumeric(b)) return a <= b && a >= b;
  if (isList(a) && isList(b))
    return isTuple(a) === isTuple(b) && a.length === b.length && a.every((item, i) => equals(item, b[i]));
  if (a instanceof Dict && b instanceof Dict)
    return (
      a.entries.size === b.entries.size &&
      [...a.entries].every(([hash, pair]) => equals(pair[1], b.entries.get(hash)?.[1]))
    );
  return a === b;
}

/** Negative, zero or positive. */
export function compare(a: Value, b: Value): number {
  if (isNumeric(a) && isNumeric(b)) return Number(a) - Number(b);
  // UTF-8 sorts by code point, which JavaScript's own order does not.
  if (a instanceof Text && b instanceof Text) return Buffer.from(a.value).compare(Buffer.from(b.value));
  if (!isList(a) || !isList(b)) return fail(`cannot order ${typeName(a)} and ${typeName(b)}`);
  const index = a.findIndex((item, i) => i < b.length && !equals(item, b[i]));
  return index < 0 ? a.length - b.length : compare(a[index], b[index]);
}

function isIn(item: Value, container: Value): boolean {
  if (container instanceof Text) return container.value.includes(asText(item).value);
  if (container instanceof Dict) return container.entries.has(hashOf(item));
  return listOf(container).some((other) => equals(item, other));
}

export const COMPARISONS = table<(a: Value, b: Value) => boolean>({
  "==": equals,
  "!=": (a, b) => !equals(a, b),
  "<": (a, b) => compare(a, b) < 0,
  "<=": (a, b) => compare(a, b) <= 0,
  ">": (a, b) => compare(a, b) > 0,
  ">=": (a, b) => compare(a, b) >= 0,
  in: isIn,
  "not in": (a, b) => !isIn(a, b),
});
