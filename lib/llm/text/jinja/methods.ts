/** The methods of Python's strings, lists and dicts. As in Jinja's immutable sandbox, none changes its object. */
import { equals } from "./comparisons.js";
import { str } from "./printing.js";
import { SPACE, Text } from "./text.js";
import {
  asInteger,
  asText,
  Dict,
  fail,
  hashOf,
  isList,
  isTrue,
  isTuple,
  listOf,
  table,
  withParameters,
  type Callable,
  type List,
  type Value,
} from "./values.js";

type Method<Self> = (self: Self) => Callable;

const method =
  <Self>(names: string[], body: (self: Self, ...values: Value[]) => Value): Method<Self> =>
  (self) =>
    withParameters(names, (...values) => body(self, ...values));

const SPACES = new RegExp(`[${SPACE}]+`, "g");
// eslint-disable-next-line no-control-regex -- Python ends a line at each of these.
const LINE_END = /\r\n|[\n-\r\x1c-\x1e\x85\u2028\u2029]/g;

const optionalString = (value: Value) =>
  value === undefined || value === null ? undefined : asText(value).value;
const strip = (ends: "start" | "end" | "both") =>
  method<Text>(["chars"], (text, characters) => text.strip(ends, optionalString(characters)));
const affixTest = (name: "startsWith" | "endsWith") =>
  method<Text>(["affix"], (text, affix) =>
    (isTuple(affix) ? listOf(affix) : [affix]).some((one) => text.value[name](asText(one).value)),
  );
const search = (name: "indexOf" | "lastIndexOf") =>
  method<Text>(["sub"], (text, sought) => {
    const index = text.value[name](asText(sought).value);
    return BigInt(index < 0 ? -1 : text.slice(0, index).length);
  });
const reversed = (text: Text) => Text.join(text.characters().reverse());

export const lower = (text: Text) => text.map((run) => run.toLowerCase());
export const upper = (text: Text) => text.map((run) => run.toUpperCase());

/** Puts each character in upper case if `startsWord` says so of the one before it, and otherwise in lower case. */
export function recase(text: Text, startsWord: (previous: string | undefined) => boolean): Text {
  const characters = text.characters();
  return Text.join(characters.map((one, i) => (startsWord(characters[i - 1]?.value) ? upper : lower)(one)));
}

export function splitLines(text: Text): Text[] {
  const lines = text.split(LINE_END);
  return isTrue(lines.at(-1)) ? lines : lines.slice(0, -1);
}

function split(text: Text, separator: Value, limit: Value = -1n): Text[] {
  const string = optionalString(separator);
  if (string === "") fail("cannot split at an empty string");
  if (string !== undefined) return text.split(string, asInteger(limit));
  return text.strip("start").split(SPACES, asInteger(limit)).filter(isTrue);
}

const format: Method<Text> = (text) => (positional, named) => {
  const fields = /\{\{|\}\}|\{[^{}]*\}/g;
  let next = 0;
  const fill = (field: string) => {
    if (field === "{{" || field === "}}") return Text.of(field[0]!);
    const name = field.slice(1, -1) || String(next++);
    const value = /^\d+$/.test(name) ? positional[+name] : named.get(name);
    return value === undefined ? fail(`cannot format the field ${field}`) : str(value);
  };
  const filled = (text.value.match(fields) ?? []).map(fill);
  return Text.join(text.split(fields).flatMap((part, i) => [part, str(filled[i])]));
};

export const STRING_METHODS = table<Method<Text>>({
  strip: strip("both"),
  lstrip: strip("start"),
  rstrip: strip("end"),
  startswith: affixTest("startsWith"),
  endswith: affixTest("endsWith"),
  find: search("indexOf"),
  rfind: search("lastIndexOf"),
  count: method(["sub"], (text, sought) => BigInt(text.split(asText(sought).value).length - 1)),
  lower: method([], lower),
  upper: method([], upper),
  capitalize: method([], (text) => recase(text, (previous) => previous === undefined)),
  title: method([], (text) => recase(text, (previous = "") => !/\p{Cased}/u.test(previous))),
  split: method(["sep", "maxsplit"], split),
  rsplit: method(["sep", "maxsplit"], (text, separator, limit) =>
    split(reversed(text), separator instanceof Text ? reversed(separator) : separator, limit)
      .map(reversed)
      .reverse(),
  ),
  splitlines: method([], splitLines),
  replace: method(["old", "new", "count"], (text, old, replacement, count = -1n) =>
    Text.join(text.split(asText(old).value, asInteger(count)), asText(replacement)),
  ),
  join: method(["iterable"], (text, items) => Text.join(listOf(items).map(asText), text)),
  format,
});

const LIST_METHODS = table<Method<List>>({
  count: method(["value"], (list, sought) => BigInt(list.filter((item) => equals(item, sought)).length)),
  index: method(["value"], (list, sought) => {
    const index = list.findIndex((item) => equals(item, sought));
    return index < 0 ? fail("the value is not in the list") : BigInt(index);
  }),
});

const DICT_METHODS = table<Method<Dict>>({
  get: method(["key", "default"], (dict, key, ...fallback) => {
    const entry = dict.entries.get(hashOf(key));
    return entry ? entry[1] : fallback.length > 0 ? fallback[0] : null;
  }),
  items: method([], (dict) => dict.items()),
  keys: method([], listOf),
  values: method([], (dict) => dict.items().map(([, value]) => value)),
});

export function methodOf(object: Value, name: string): Callable | undefined {
  if (object instanceof Text) return STRING_METHODS.get(name)?.(object);
  if (object instanceof Dict) return DICT_METHODS.get(name)?.(object);
  return isList(object) ? LIST_METHODS.get(name)?.(object) : undefined;
}
