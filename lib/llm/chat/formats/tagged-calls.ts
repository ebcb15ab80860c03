/**
 * The format of Qwen3.5 and Qwen3-Coder: `<function=name>` around `<parameter=name>` tags. A string has no quotes, so
 * only the tool's schema tells the string "12" from the number.
 */
import { STRING_KEYWORDS, type JsonGrammar, type MemberSyntax } from "../../grammar/json.js";
import { either, literal } from "../../grammar/rules.js";
import { gather, propertySchemas, typeOf, TYPES } from "../../grammar/shapes.js";
import type { Schema, SchemaReader, Shape } from "../../grammar/shapes.js";
import { OBJECT, type CallFormat, type CallSink, type ParameterSyntax, type ValueSyntax } from "./format.js";
import { inCallTags } from "./json-calls.js";
import { parseJson, type Reading, type Scanner } from "./scanner.js";

const END = "</parameter>";
const NOT_STRING = { type: TYPES.filter((type) => type !== "string") };
/** The templates print earlier calls' values as Python does, and models copy that. */
const PYTHON_CONSTANTS = new Map(Object.entries({ True: "true", False: "false", None: "null" }));

/** In a strict tool, a string is written as JSON if bare text could break its limits or be taken for another type. */
function syntaxOf(shapes: Shape[], isStrict: boolean, isEnforced: boolean, isInUnion: boolean): ValueSyntax {
  const types = [...new Set(shapes.flatMap((shape) => shape.types))];
  const needsQuotes =
    isInUnion ||
    types.some((type) => type !== "string" && type !== "null") ||
    shapes.some((shape) => STRING_KEYWORDS.some((keyword) => gather(shape, keyword).length > 0)) ||
    shapes.some(({ values }) => values?.some((value) => typeof value === "string" && value.includes(END)));
  return { types, isJson: isEnforced && (!types.includes("string") || (isStrict && needsQuotes)) };
}

function parameters(schema: SchemaReader, isEnforced: boolean): ParameterSyntax {
  const objects = schema.shapes([schema.root, OBJECT]);
  const names = new Set(objects.flatMap((shape) => gather(shape, "properties").flatMap(Object.keys)));
  return new Map(
    [...names, undefined].map((name) => {
      const shapes = objects.flatMap((shape) => schema.shapes(propertySchemas(shape, name)));
      return [name, syntaxOf(shapes, schema.isStrict, isEnforced, objects.length > 1)];
    }),
  );
}

function call(name: string, json: JsonGrammar) {
  const { reader, rules } = json;
  const syntaxes = parameters(reader, true);
  const closed = (value: string | undefined) => value && `${value} ${literal(`\n${END}`)}`;
  const bareStrings = (shape: Shape) =>
    json.constants(shape)?.map((text) => closed(literal(text as string))) ?? rules.textThrough(END);
  function member(key: string, schemas: Schema[], { isJson }: ValueSyntax) {
    const value = isJson
      ? closed(json.value(schemas))
      : either([
          ...reader.shapes([...schemas, { type: "string" }]).flatMap(bareStrings),
          closed(json.value([...schemas, NOT_STRING])),
        ]);
    return value && `"<parameter=" ${key} ">\\n" ${value} "\\n"`;
  }
  const members: MemberSyntax = {
    separator: "",
    declared: (key, schemas) =>
      key.includes(">")
        ? undefined
        : member(literal(key), schemas, syntaxes.get(key) ?? syntaxes.get(undefined)!),
    undeclared(nameSchemas, schemas) {
      if (nameSchemas.length > 0)
        reader.cannotEnforce("propertyNames", " on the arguments of this model's calls");
      return member(String.raw`[^<>\n] [^<>\n]*`, schemas, syntaxes.get(undefined)!);
    },
  };
  const body = either(
    reader.shapes([reader.root, OBJECT]).map((shape) => {
      if (shape.values) reader.cannotEnforce("enum", " on the arguments of this model's calls as a whole");
      return json.members(shape, members);
    }),
  );
  return body && `${literal(`<function=${name}>\n`)} ${body} "</function>"`;
}

/** Writes a value as JSON. One that is not of a type that its parameter takes is a string. */
function* readValue(scanner: Scanner, calls: CallSink, syntax: ValueSyntax | undefined): Reading {
  const { types, isJson } = syntax ?? { types: TYPES, isJson: false };
  const ends = [`\n${END}`, END];
  yield* scanner.skips("\n");
  if (isJson) {
    yield* scanner.json((text) => calls.write(text));
    yield* scanner.expect(END);
  } else if (types.length === 1 && types[0] === "string") {
    calls.write('"');
    yield* scanner.before(ends, (text) => calls.write(JSON.stringify(text).slice(1, -1)));
    calls.write('"');
  } else {
    const text = yield* scanner.before(ends);
    const json = PYTHON_CONSTANTS.get(text.trim()) ?? text.trim();
    const value = parseJson(json);
    const isTyped = value !== undefined && typeof value !== "string";
    const fits = isTyped && (types.includes(typeOf(value)) || !types.includes("string"));
    calls.write(fits ? json : JSON.stringify(text));
  }
}

function* readFunction(scanner: Scanner, calls: CallSink): Reading {
  yield* scanner.expect("<function=");
  const syntaxes = calls.open(yield* scanner.before([">"]));
  calls.write("{");
  for (let comma = ""; yield* scanner.finds("<parameter="); comma = ", ") {
    const name = yield* scanner.before([">"]);
    calls.write(`${comma}${JSON.stringify(name)}: `);
    yield* readValue(scanner, calls, syntaxes?.get(name) ?? syntaxes?.get(undefined));
  }
  yield* scanner.expect("</function>");
  calls.write("}");
}

export const TAGGED: CallFormat = {
  ...inCallTags(readFunction),
  sample: /<tool_call>\s*<function=probe_tool>\s*<parameter=key>\s*value\s*<\/parameter>/,
  call,
  parameters,
};
