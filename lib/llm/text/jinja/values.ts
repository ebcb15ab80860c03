/** Python's values, as a template sees them. */
import { Text } from "./text.js";

/**
 * `undefined` is Jinja's undefined, `null` is None, a bigint is an int and a number is a float. An array is a list,
 * or a tuple if it is frozen.
 */
export type Value =
  undefined | null | boolean | bigint | number | Text | List | Dict | Attributes | Lazy | Callable;
export type List = readonly Value[];
export type Callable = (positional: List, named: ReadonlyMap<string, Value>) => Value;

export const isList = (value: Value): value is List => Array.isArray(value);
export const tuple = (...items: Value[]): List => Object.freeze(items);
export const isTuple = (value: Value): boolean => isList(value) && Object.isFrozen(value);
export const isNumeric = (value: Value): value is boolean | bigint | number =>
  typeof value === "bigint" || typeof value === "number" || typeof value === "boolean";

/** What makes two dictionary keys the same. */
export function hashOf(key: Value): unknown {
  if (isList(key) || key instanceof Dict) fail(`${typeName(key)} cannot be a key`);
  return key instanceof Text ? key.value : isNumeric(key) ? Number(key) : key;
}

export class Dict {
  /** Keys and values, by `hashOf` the key. */
  readonly entries = new Map<unknown, readonly [Value, Value]>();

  constructor(entries: Iterable<readonly [Value, Value]>) {
    for (const entry of entries) this.entries.set(hashOf(entry[0]), entry);
  }

  items(): List[] {
    return Array.from(this.entries.values(), (entry) => tuple(...entry));
  }
}

/** An object that has only attributes: a namespace, or `loop`. */
export class Attributes {
  constructor(
    readonly get: (name: string) => Value,
    readonly set?: (name: string, value: Value) => void,
  ) {}
}

/** A Python generator, as `map` and `select` give. It is always true, has no length and can be read once. */
export class Lazy {
  constructor(readonly items: Iterator<Value>) {}
}

export function fail(message: string): never {
  throw new Error(message);
}

export function typeName(value: Value): string {
  if (value === undefined) return "an undefined value";
  if (value === null) return "none";
  if (isNumeric(value)) return typeof value === "boolean" ? "a boolean" : "a number";
  if (value instanceof Text) return "a string";
  if (value instanceof Lazy) return "a generator";
  return isList(value) ? "a list" : value instanceof Dict ? "a dict" : "an object";
}

export const expected = (what: string, value: Value): never =>
  fail(`expected ${what}, but got ${typeName(value)}`);
export const asText = (value: Value): Text => (value instanceof Text ? value : expected("a string", value));
export const asDict = (value: Value): Dict => (value instanceof Dict ? value : expected("a dict", value));
export const asInteger = (value: Value): number =>
  typeof value === "bigint" || typeof value === "boolean" ? Number(value) : expected("an integer", value);

export function isTrue(value: Value): boolean {
  if (value instanceof Text) return value.value !== "";
  return isList(value) || value instanceof Dict ? lengthOf(value) > 0 : !!value;
}

export function lengthOf(value: Value): number {
  if (value instanceof Text || isList(value)) return value.length;
  if (value instanceof Dict) return value.entries.size;
  return value === undefined ? 0 : expected("a value with a length", value);
}

export function iterate(value: Value): Iterable<Value> {
  if (isList(value)) return value;
  if (value instanceof Text) return value.characters();
  if (value instanceof Dict) return Array.from(value.entries.values(), ([key]) => key);
  // With no `return`, so that leaving a loop does not end the generator.
  if (value instanceof Lazy) return { [Symbol.iterator]: () => ({ next: () => value.items.next() }) };
  return value === undefined ? [] : expected("something to iterate over", value);
}

export const listOf = (value: Value): Value[] => [...iterate(value)];

/** A function whose arguments may be given by position or by name. Those left out are undefined. */
export function withParameters(names: readonly string[], body: (...values: Value[]) => Value): Callable {
  return (positional, named) => {
    if (positional.length > names.length) fail("too many arguments");
    const values = [...positional];
    for (const [name, value] of named) {
      if (names.indexOf(name) < positional.length) fail(`unexpected argument "${name}"`);
      values[names.indexOf(name)] = value;
    }
    return body(...values);
  };
}

/** A lookup table in which a template's names cannot reach `Object.prototype`. */
export const table = <Entry>(entries: Record<string, Entry>): ReadonlyMap<string, Entry> =>
  new Map(Object.entries(entries));
