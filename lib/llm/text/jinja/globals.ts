/** The functions that every chat template can call: Jinja's, and the two that `transformers` adds. */
import { str } from "./printing.js";
import { Text } from "./text.js";
import {
  asInteger,
  asText,
  Attributes,
  Dict,
  fail,
  listOf,
  table,
  withParameters,
  type Callable,
  type Value,
} from "./values.js";

/** The limit of Jinja's sandbox. */
const MAX_RANGE = 100_000;

function range(...bounds: Value[]): Value {
  const [start = 0, stop = 0, step = 1] = (bounds.length === 1 ? [0n, ...bounds] : bounds).map(asInteger);
  const length = Math.ceil((stop - start) / step);
  if (step === 0 || length > MAX_RANGE) fail(`a range needs a step, and may have at most ${MAX_RANGE} items`);
  return Array.from({ length }, (_, index) => BigInt(start + index * step));
}

function dict(...[[source], named]: Parameters<Callable>): Dict {
  const pairs = source instanceof Dict ? source.items() : listOf(source).map(listOf);
  return new Dict([
    ...pairs.map(([key, value]) => [key, value] as const),
    ...[...named].map(([name, value]) => [Text.of(name), value] as const),
  ]);
}

const namespace: Callable = (...call) => {
  const values = new Map(
    dict(...call)
      .items()
      .map(([key, value]) => [asText(key).value, value]),
  );
  return new Attributes(
    (name) => values.get(name),
    (name, value) => values.set(name, value),
  );
};

const MONTHS = "January February March April May June July August September October November December".split(
  " ",
);
const DAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");

/** Local time, with English names whatever the locale, as in Python. */
function strftimeNow(format: Value): Text {
  const now = new Date();
  const [month, day, hour] = [MONTHS[now.getMonth()]!, DAYS[now.getDay()]!, now.getHours()];
  const fields = table<string | number>({
    Y: now.getFullYear(),
    y: now.getFullYear() % 100,
    m: now.getMonth() + 1,
    B: month,
    b: month.slice(0, 3),
    d: now.getDate(),
    A: day,
    a: day.slice(0, 3),
    H: hour,
    I: hour % 12 || 12,
    p: hour < 12 ? "AM" : "PM",
    M: now.getMinutes(),
    S: now.getSeconds(),
    "%": "%",
  });
  const fill = (code: string, unpadded: string, letter: string) => {
    const field = fields.get(letter) ?? fail(`the date format ${code} is not supported`);
    return String(field).padStart(typeof field === "number" && !unpadded ? 2 : 0, "0");
  };
  return asText(format).map((run) => run.replace(/%(-?)(.)/g, fill));
}

export const GLOBALS = table<Value>({
  range: withParameters(["start", "stop", "step"], range),
  dict,
  namespace,
  raise_exception: withParameters(["message"], (message) => fail(str(message).value)),
  strftime_now: withParameters(["format"], strftimeNow),
});
