/** Jinja's filters and tests, with the `tojson` of `transformers`. Each takes its subject as the first argument. */
import { compare, COMPARISONS, equals } from "./comparisons.js";
import { lower, recase, splitLines, STRING_METHODS, upper } from "./methods.js";
import { add, getItem, OPERATORS } from "./operators.js";
import { escapeHtml, markSafe, str, toJson } from "./printing.js";
import { EMPTY, Text } from "./text.js";
import {
  asDict,
  asInteger,
  asText,
  Dict,
  expected,
  fail,
  hashOf,
  isList,
  isNumeric,
  isTrue,
  iterate,
  Lazy,
  lengthOf,
  listOf,
  table,
  withParameters,
  type Callable,
  type List,
  type Value,
} from "./values.js";

const define = (names: string[], body: (subject: Value, ...values: Value[]) => Value) =>
  withParameters(["value", ...names], body);
const NO_NAMES = new Map<string, Value>();

export const applyFilter = (name: string, ...call: Parameters<Callable>): Value =>
  (FILTERS.get(name) ?? fail(`the filter "${name}" is not supported`))(...call);
export const applyTest = (name: string, ...call: Parameters<Callable>): boolean =>
  isTrue((TESTS.get(name) ?? fail(`the test "${name}" is not supported`))(...call));

/** Follows an `attribute` argument, such as "function.name". */
function follow(item: Value, path: Value): Value {
  if (path === undefined || path === null) return item;
  const keys =
    path instanceof Text
      ? path.split(".").map((key) => (/^\d+$/.test(key.value) ? BigInt(key.value) : key))
      : [path];
  return keys.reduce(getItem, item);
}

function sortKey(item: Value, isCaseSensitive: Value, attribute: Value): Value {
  const key = follow(item, attribute);
  return key instanceof Text && !isTrue(isCaseSensitive) ? lower(key) : key;
}

function sort(items: Value, reverse: Value, isCaseSensitive: Value, attribute: Value): List {
  const keyOf = (item: Value) => [sortKey(item, isCaseSensitive, attribute)];
  return listOf(items).sort((a, b) => (isTrue(reverse) ? -1 : 1) * compare(keyOf(a), keyOf(b)));
}

const extreme = (isLargest: boolean) =>
  define(["case_sensitive", "attribute"], (items, ...order) => sort(items, isLargest, order[0], order[1])[0]);

/** `step` gives what each item becomes: itself, another value, or nothing. */
function lazily(items: Value, step: (item: Value) => List): Lazy {
  function* generate() {
    if (isTrue(items)) for (const item of iterate(items)) yield* step(item);
  }
  return new Lazy(generate());
}

const selection =
  (wanted: boolean, byAttribute: boolean): Callable =>
  ([items, ...rest], named) => {
    const [test, ...values] = rest.slice(+byAttribute);
    return lazily(items, (item) => {
      const subject = byAttribute ? follow(item, rest[0]) : item;
      const passes =
        test === undefined ? isTrue(subject) : applyTest(asText(test).value, [subject, ...values], named);
      return passes === wanted ? [item] : [];
    });
  };

const map: Callable = ([items, filter, ...values], named) =>
  lazily(items, (item) => {
    if (filter !== undefined) return [applyFilter(asText(filter).value, [item, ...values], named)];
    const value = follow(item, named.get("attribute") ?? fail("map needs a filter or an attribute"));
    return [value === undefined ? (named.get("default") ?? undefined) : value];
  });

const stringMethod =
  (name: string): Callable =>
  ([subject, ...values], named) =>
    STRING_METHODS.get(name)!(str(subject))(values, named);

const indentation = (width: Value) =>
  width instanceof Text ? width : Text.of(" ".repeat(Math.max(asInteger(width), 0)));

function indent(subject: Value, width: Value = 4n, first?: Value, blank?: Value): Text {
  const newline = Text.of("\n");
  const lines = splitLines(Text.join([asText(subject), newline])).map((line, index) =>
    (index === 0 ? isTrue(first) : isTrue(blank) || isTrue(line))
      ? Text.join([indentation(width), line])
      : line,
  );
  return Text.join(lines, newline);
}

function tojson(
  subject: Value,
  asciiOnly?: Value,
  width: Value = null,
  separators: Value = null,
  sortKeys?: Value,
): Text {
  const usual = [Text.of(width === null ? ", " : ","), Text.of(": ")];
  const [comma, colon] = listOf(separators ?? usual);
  return toJson(subject, {
    asciiOnly: isTrue(asciiOnly),
    indent: width === null ? undefined : indentation(width).value,
    comma: asText(comma),
    colon: asText(colon),
    sortKeys: isTrue(sortKeys),
  });
}

function toNumber(subject: Value): number | undefined {
  if (subject === undefined) expected("a number", subject);
  if (isNumeric(subject)) return Number(subject);
  const text = subject instanceof Text ? subject.strip("both").value : "";
  return /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i.test(text) ? Number(text) : undefined;
}

const fallback = define(["default_value", "boolean"], (subject, ...values) => {
  if (subject !== undefined && (isTrue(subject) || !isTrue(values[1]))) return subject;
  return 0 in values ? values[0] : EMPTY;
});
const length = define([], (subject) => BigInt(lengthOf(subject)));
const escape = define([], (subject) => escapeHtml(str(subject)));

const FILTERS = table<Callable>({
  default: fallback,
  d: fallback,
  length,
  count: length,
  escape,
  e: escape,
  string: define([], str),
  safe: define([], (subject) => markSafe(str(subject))),
  trim: stringMethod("strip"),
  lower: stringMethod("lower"),
  upper: stringMethod("upper"),
  capitalize: stringMethod("capitalize"),
  title: define([], (subject) => recase(str(subject), (previous = " ") => /[-\s({[<]/.test(previous))),
  replace: define(["old", "new", "count"], (subject, old, replacement, count) =>
    stringMethod("replace")([subject, str(old), str(replacement), count ?? -1n], NO_NAMES),
  ),
  indent: define(["width", "first", "blank"], indent),
  tojson: define(["ensure_ascii", "indent", "separators", "sort_keys"], tojson),
  float: define(["default"], (subject, otherwise = 0) => toNumber(subject) ?? otherwise),
  int: define(["default"], (subject, otherwise = 0n) => {
    const number = toNumber(subject);
    return number === undefined ? otherwise : BigInt(Math.trunc(number));
  }),
  abs: define([], (subject) => OPERATORS.get("*")!(subject, compare(subject, 0n) < 0 ? -1n : 1n)),
  list: define([], listOf),
  first: define([], (subject) => iterate(subject)[Symbol.iterator]().next().value as Value),
  last: define([], (subject) => listOf(subject).at(-1)),
  reverse: define([], (subject) =>
    subject instanceof Text
      ? Text.join(subject.characters().reverse())
      : new Lazy(listOf(subject).reverse().values()),
  ),
  join: define(["d", "attribute"], (items, separator, attribute) =>
    Text.join(
      listOf(items).map((item) => str(follow(item, attribute))),
      str(separator),
    ),
  ),
  sum: define(["attribute", "start"], (items, attribute, start = 0n) =>
    listOf(items)
      .map((item) => follow(item, attribute))
      .reduce(add, start),
  ),
  min: extreme(false),
  max: extreme(true),
  sort: define(["reverse", "case_sensitive", "attribute"], sort),
  dictsort: define(["case_sensitive", "by", "reverse"], (dict, isCaseSensitive, by, reverse) =>
    sort(asDict(dict).items(), reverse, isCaseSensitive, str(by).value === "value" ? 1n : 0n),
  ),
  items: define([], (dict) => new Lazy((dict === undefined ? [] : asDict(dict).items()).values())),
  unique: define(["case_sensitive", "attribute"], (items, isCaseSensitive, attribute) => {
    const seen = new Set();
    return lazily(listOf(items), (item) =>
      seen.size < seen.add(hashOf(sortKey(item, isCaseSensitive, attribute))).size ? [item] : [],
    );
  }),
  map,
  select: selection(true, false),
  reject: selection(false, false),
  selectattr: selection(true, true),
  rejectattr: selection(false, true),
});

const is = (holds: (subject: Value) => boolean) => define([], holds);
const comparison = (symbol: string) => define(["other"], COMPARISONS.get(symbol)!);
const leaves = (remainder: bigint, subject: Value, divisor: Value) =>
  equals(OPERATORS.get("%")!(subject, divisor), remainder);
const hasOnlyCase = (own: typeof lower, other: typeof lower) =>
  is((subject) => equals(own(str(subject)), str(subject)) && !equals(other(str(subject)), str(subject)));
// Jinja's undefined value passes for an empty sequence.
const isSequence = (subject: Value) =>
  subject === undefined || subject instanceof Text || subject instanceof Dict || isList(subject);

const TESTS = table<Callable>({
  defined: is((subject) => subject !== undefined),
  undefined: is((subject) => subject === undefined),
  none: is((subject) => subject === null),
  true: is((subject) => subject === true),
  false: is((subject) => subject === false),
  boolean: is((subject) => typeof subject === "boolean"),
  integer: is((subject) => typeof subject === "bigint"),
  float: is((subject) => typeof subject === "number"),
  number: is(isNumeric),
  string: is((subject) => subject instanceof Text),
  mapping: is((subject) => subject instanceof Dict),
  sequence: is(isSequence),
  iterable: is((subject) => isSequence(subject) || subject instanceof Lazy),
  callable: is((subject) => subject === undefined || typeof subject === "function"),
  lower: hasOnlyCase(lower, upper),
  upper: hasOnlyCase(upper, lower),
  odd: is((subject) => leaves(1n, subject, 2n)),
  even: is((subject) => leaves(0n, subject, 2n)),
  divisibleby: define(["num"], (subject, divisor) => leaves(0n, subject, divisor)),
  sameas: define(["other"], (subject, other) => subject === other),
  ...Object.fromEntries([...COMPARISONS.keys()].map((symbol) => [symbol, comparison(symbol)])),
  eq: comparison("=="),
  equalto: comparison("=="),
  ne: comparison("!="),
  lt: comparison("<"),
  lessthan: comparison("<"),
  le: comparison("<="),
  gt: comparison(">"),
  greaterthan: comparison(">"),
  ge: comparison(">="),
});
