/** Python's `str`, `repr` and `json.dumps`, and HTML escaping. */
import { compare } from "./comparisons.js";
import { EMPTY, Text } from "./text.js";
import { Dict, expected, isList, isNumeric, isTuple, type Value } from "./values.js";

const [COMMA, COLON] = [Text.of(", "), Text.of(": ")];
const enclose = (open: string, text: Text, close: string) => Text.join([Text.of(open), text, Text.of(close)]);
const hex = (code: number, digits: number) => code.toString(16).padStart(digits, "0");

function formatFloat(value: number): string {
  if (!Number.isFinite(value))
    return String(value)
      .slice(0, value < 0 ? 4 : 3)
      .toLowerCase();
  const [digits, exponent] = value.toExponential().split("e") as [string, string];
  if (+exponent < -4 || +exponent >= 16)
    return `${digits}e${exponent[0]}${exponent.slice(1).padStart(2, "0")}`;
  return Object.is(value, -0) ? "-0.0" : Number.isInteger(value) ? `${value}.0` : String(value);
}

function quote(text: Text): Text {
  const mark = text.value.includes("'") && !text.value.includes('"') ? '"' : "'";
  const escape = (character: string) => {
    if (character === "\\" || character === mark) return `\\${character}`;
    if ("'\" ".includes(character)) return character;
    if ("\n\r\t".includes(character)) return JSON.stringify(character).slice(1, -1);
    const code = character.codePointAt(0)!;
    return code < 0x100 ? `\\x${hex(code, 2)}` : code < 0x10000 ? `\\u${hex(code, 4)}` : `\\U${hex(code, 8)}`;
  };
  return enclose(
    mark,
    text.map((run) => run.replace(/[\\'"\p{C}\p{Z}]/gu, escape)),
    mark,
  );
}

function repr(value: Value): Text {
  if (value instanceof Text) return quote(value);
  if (isList(value)) {
    const items = Text.join(value.map(repr), COMMA);
    return isTuple(value) ? enclose("(", items, value.length === 1 ? ",)" : ")") : enclose("[", items, "]");
  }
  if (value instanceof Dict) {
    return enclose(
      "{",
      Text.join(
        value.items().map((pair) => Text.join(pair.map(repr), COLON)),
        COMMA,
      ),
      "}",
    );
  }
  if (value === undefined) return Text.of("Undefined");
  if (value === null) return Text.of("None");
  if (typeof value === "boolean") return Text.of(value ? "True" : "False");
  if (typeof value === "bigint") return Text.of(String(value));
  return typeof value === "number"
    ? Text.of(formatFloat(value))
    : expected("a value that can be printed", value);
}

export const str = (value: Value): Text =>
  value instanceof Text ? value : value === undefined ? EMPTY : repr(value);

const ENTITIES: Record<string, string> = {
  "&": "&amp;",
  "<": "&lt;",
  ">": "&gt;",
  '"': "&#34;",
  "'": "&#39;",
};

export const markSafe = ({ value, origins }: Text) => new Text(value, origins, true);
export const escapeHtml = (text: Text) =>
  text.isSafe
    ? text
    : markSafe(text.map((run) => run.replace(/[&<>"']/g, (character) => ENTITIES[character]!)));

export interface JsonStyle {
  readonly asciiOnly: boolean;
  readonly indent: string | undefined;
  readonly comma: Text;
  readonly colon: Text;
  readonly sortKeys: boolean;
}

export function toJson(value: Value, style: JsonStyle, depth = 0): Text {
  if (value instanceof Text) {
    const escape = (run: string) => {
      const json = JSON.stringify(run).slice(1, -1);
      return style.asciiOnly ? json.replace(/[^ -~]/g, (unit) => `\\u${hex(unit.charCodeAt(0), 4)}`) : json;
    };
    return enclose('"', value.map(escape), '"');
  }
  if (typeof value === "number" && Number.isFinite(value)) return repr(value);
  if (value === null || isNumeric(value)) return Text.of(String(value));

  const newline = (level: number) => (style.indent === undefined ? "" : `\n${style.indent.repeat(level)}`);
  const container = (open: string, items: Text[], close: string) => {
    if (items.length === 0) return Text.of(open + close);
    const separator = enclose("", style.comma, newline(depth + 1));
    return enclose(open + newline(depth + 1), Text.join(items, separator), newline(depth) + close);
  };
  const inner = (item: Value) => toJson(item, style, depth + 1);
  if (isList(value)) return container("[", value.map(inner), "]");
  if (!(value instanceof Dict)) return expected("a value that JSON can hold", value);
  const pairs = value.items();
  if (style.sortKeys) pairs.sort(([a], [b]) => compare(a, b));
  const member = ([key, item]: readonly Value[]) =>
    Text.join([inner(key instanceof Text ? key : inner(key)), inner(item)], style.colon);
  return container("{", pairs.map(member), "}");
}
