/** Building blocks for the schemas of request bodies. A field that a schema does not list is refused by name. */
import { isDeepStrictEqual } from "node:util";
import * as v from "valibot";
import { isPlainObject, type Rule } from "../../base/arguments.js";
import { parseDocument } from "../../base/document.js";
import { ApiError } from "./api-error.js";

export const UNSUPPORTED = "is not supported";

export const Text = v.string("must be a string");
export const Flag = v.boolean("must be true or false");
export const AnyObject = v.custom<Record<string, unknown>>(isPlainObject, "must be an object");

/** A field that cannot change the answer. */
export const Ignored = v.optional(v.unknown());

export const listOf = <Item extends v.GenericSchema>(item: Item) => v.array(item, "must be a list");

/** An object that may have only these fields. As in the OpenAI API, null stands for a field left out. */
export const fields = <Entries extends v.ObjectEntries>(entries: Entries) =>
  v.pipe(
    AnyObject,
    v.transform((object) => Object.fromEntries(Object.entries(object).filter(([, value]) => value !== null))),
    v.strictObject(entries, ({ expected }) => (expected === "never" ? UNSUPPORTED : "is missing")),
  );

/** A feature that the server lacks. Clients often send such a field with the value that turns it off. */
export function only(...values: unknown[]) {
  const spellings = values.map((value) => JSON.stringify(value));
  const isOff = (given: unknown) => values.some((value) => isDeepStrictEqual(given, value));
  return v.optional(v.custom(isOff, `${UNSUPPORTED}, except as ${spellings.join(" or ")}`));
}

/** An optional value that follows a rule. */
export const ruled = <Value = number>([expected, holds]: Rule) =>
  v.optional(v.custom(holds, `must be ${expected}`) as v.GenericSchema<unknown, NoInfer<Value>>);

export const wholeIn = (low: number, high: number): Rule => [
  `a whole number from ${low} to ${high}`,
  (value) => Number.isInteger(value) && (value as number) >= low && (value as number) <= high,
];

export const oneOf = <const Word extends string>(...words: Word[]) =>
  v.picklist(words, `must be one of ${words.join(", ")}`);

type Typed<Kinds extends Record<string, v.ObjectEntries>> = {
  [Type in keyof Kinds]: { type: Type } & v.InferOutput<v.StrictObjectSchema<Kinds[Type], undefined>>;
}[keyof Kinds];

/** An object whose `type` says which fields it has. One with no `type` is of the type `usual`. */
export function byType<Kinds extends Record<string, v.ObjectEntries>>(kinds: Kinds, usual?: keyof Kinds) {
  const schemas = new Map<unknown, v.GenericSchema>(
    Object.entries(kinds).map(([type, entries]) => [
      type,
      fields({ ...entries, type: v.optional(v.string(), type) }),
    ]),
  );
  const known = Object.keys(kinds).map((type) => `"${type}"`);
  const refusal = v.never(({ received }) => `${UNSUPPORTED} as ${received}, only as ${known.join(" or ")}`);
  const Unknown = v.pipe(AnyObject, v.object({ type: refusal }, "is missing"));
  const schema = v.lazy((input) => schemas.get((input as { type?: unknown })?.type ?? usual) ?? Unknown);
  return schema as v.GenericSchema<unknown, Typed<Kinds>>;
}

/** Either of two schemas, for a string and for anything else. Unlike a union, it reports the fault in the one meant. */
export const stringOr = <Word extends v.GenericSchema, Other extends v.GenericSchema>(
  word: Word,
  other: Other,
) => v.lazy((input) => (typeof input === "string" ? word : other));

/** A string, or a list of text parts, which become one string. */
export const joinedText = (part: v.GenericSchema<unknown, { text: string }>, separator = "") =>
  stringOr(
    Text,
    v.pipe(
      v.array(part, "must be a string, or a list of text parts"),
      v.transform((parts) => parts.map(({ text }) => text).join(separator)),
    ),
  );

export const invalidField = (param: string, problem: string) =>
  new ApiError(
    400,
    problem.startsWith(UNSUPPORTED) ? "unsupported_parameter" : "invalid_argument",
    `"${param}" ${problem}.`,
    param,
  );

/** `JSON.parse` takes any depth, but copying a value between threads, or writing it into a reply, would overflow the stack. */
const MAX_DEPTH = 200;

const isDeeper = (value: unknown, depth: number): boolean =>
  typeof value === "object" &&
  value !== null &&
  (depth === 0 || Object.values(value).some((inner) => isDeeper(inner, depth - 1)));

export function parseBody<Schema extends v.GenericSchema>(schema: Schema, body: Uint8Array) {
  const value = parseDocument(body, JSON.parse, v.unknown(), "The body", "INVALID_ARGUMENT");
  if (isDeeper(value, MAX_DEPTH))
    throw new ApiError(400, "invalid_argument", `The body is nested more than ${MAX_DEPTH} deep.`);
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const param = v.getDotPath(issue);
  if (param) throw invalidField(param, issue.message);
  throw new ApiError(400, "invalid_argument", `The body ${issue.message}.`);
}
