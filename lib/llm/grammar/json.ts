/**
 * Translates a JSON schema into a grammar. Everything that the grammar allows is valid, but it allows only one layout:
 * a single line, with the declared properties in their order.
 *
 * xgrammar has a translation of its own, but at version 0.1.27 that lets invalid answers through: `0x5` for a number from
 * 0.5, 0 for `exclusiveMinimum: 0`, a bare quote for `.` in a pattern, and anything for `allOf` or `multipleOf`.
 */
import { messageOf } from "../../base/errors.js";
import { numberRule } from "./numbers.js";
import { automatonOf } from "./patterns.js";
import { either, literal, NOTHING, type Expression, type Rules } from "./rules.js";
import { gather, MAX_DEPTH, propertySchemas, typeOf } from "./shapes.js";
import type { JsonType, Schema, SchemaReader, Shape } from "./shapes.js";
import { STRING_FORMATS } from "./string-formats.js";
import { stringRule, withCountsAsLengths, type StringLimits } from "./strings.js";

/** How an object's members are written. JSON is one way, and some formats of tool calls have their own. */
export interface MemberSyntax {
  readonly separator: string;
  /** A declared property and its value. */
  declared(name: string, schemas: Schema[]): Expression | undefined;
  /** Any property of an object that declares none. */
  undeclared(nameSchemas: Schema[], schemas: Schema[]): Expression | undefined;
}

/** No answer is long enough for more items. */
const MAX_COUNT = 2 ** 30;
const COMMA = literal(", ");
const STRING: Schema = { type: "string" };
export const STRING_KEYWORDS = ["pattern", "format", "minLength", "maxLength"] as const;
const ARRAY_KEYWORDS = ["prefixItems", "items", "minItems", "maxItems"] as const;
const OBJECT_KEYWORDS = [
  "properties",
  "required",
  "additionalProperties",
  "propertyNames",
  "minProperties",
  "maxProperties",
] as const;

/** A number just above `bound`, far enough from it to stay above when it is parsed. */
const above = (bound: number) => bound + Math.max(Math.abs(bound) * Number.EPSILON, Number.MIN_VALUE);

const rangeOf = (shape: Shape): [number, number] => [
  Math.max(...gather(shape, "minimum"), ...gather(shape, "exclusiveMinimum").map(above)),
  Math.min(...gather(shape, "maximum"), ...gather(shape, "exclusiveMaximum").map((bound) => -above(-bound))),
];

export class JsonGrammar {
  readonly #ids = new Map<Schema, number>();
  readonly #written = new Map<string, { name: string | undefined; isReused: boolean }>();
  #depth = 0;

  readonly #jsonMembers: MemberSyntax = {
    separator: ", ",
    declared: (name, schemas) => {
      const value = this.value(schemas);
      return value && `${literal(`${JSON.stringify(name)}: `)} ${value}`;
    },
    undeclared: (nameSchemas, schemas) => {
      const [name, value] = [this.value([STRING, ...nameSchemas]), this.value(schemas)];
      return name && value && `${name} ": " ${value}`;
    },
  };

  constructor(
    readonly rules: Rules,
    readonly reader: SchemaReader,
  ) {}

  /** The values that satisfy all of `schemas`. */
  value(schemas: readonly Schema[]): Expression | undefined {
    const restricting = [...new Set(schemas)].filter((schema) => schema !== true);
    for (const schema of restricting) if (!this.#ids.has(schema)) this.#ids.set(schema, this.#ids.size);
    const key = String(restricting.map((schema) => this.#ids.get(schema)).sort());
    const known = this.#written.get(key);
    if (known) {
      known.isReused = true;
      return known.name;
    }
    if (++this.#depth > MAX_DEPTH) throw this.reader.failure(`is nested over ${MAX_DEPTH} deep`);
    const entry = { name: this.rules.reserve() as string | undefined, isReused: false };
    this.#written.set(key, entry);
    const body = either(this.reader.shapes(restricting).flatMap((shape) => this.#choices(shape)));
    this.#depth--;
    if (body) return this.rules.define(entry.name!, body);
    if (entry.isReused) throw this.reader.failure("has a recursive part that no value satisfies");
    return (entry.name = undefined);
  }

  /** The values of a shape's `enum` or `const` that its other keywords allow. */
  constants(shape: Shape): unknown[] | undefined {
    return shape.values?.filter((value) => this.#admits(shape, value));
  }

  #choices(shape: Shape): (Expression | undefined)[] {
    const { rules } = this;
    const constants = this.constants(shape);
    if (constants) return constants.map((value) => literal(JSON.stringify(value)));
    const write: Record<JsonType, () => Expression | undefined> = {
      null: () => '"null"',
      boolean: () => either(['"true"', '"false"']),
      integer: () =>
        shape.types.includes("number") ? undefined : numberRule(rules, ...rangeOf(shape), true),
      number: () => numberRule(rules, ...rangeOf(shape), false),
      string: () => this.#withStringLimits(shape, (limits) => stringRule(rules, limits)),
      array: () => this.#array(shape),
      object: () => {
        const members = this.members(shape, this.#jsonMembers);
        return members && `"{" ${members} "}"`;
      },
    };
    return shape.types.map((type) => write[type]());
  }

  #admits(shape: Shape, value: unknown): boolean {
    if (typeof value === "number") {
      const [minimum, maximum] = rangeOf(shape);
      return value >= minimum && value <= maximum;
    }
    if (typeof value === "string") {
      const codes = Array.from(value, (character) => character.codePointAt(0)!);
      return this.#withStringLimits(shape, ({ patterns, minLength, maxLength }) => {
        if (codes.length < minLength || codes.length > maxLength) return false;
        return patterns.length === 0 || automatonOf(patterns, (count) => this.rules.step(count)).test(codes);
      });
    }
    const keywords = { array: ARRAY_KEYWORDS, object: OBJECT_KEYWORDS }[typeOf(value) as string] ?? [];
    for (const keyword of keywords)
      if (shape.parts.some((part) => keyword in part))
        this.reader.cannotEnforce(keyword, ' beside "enum" or "const"');
    return true;
  }

  /** Calls `use` with a shape's limits on strings, and turns a failure of their automaton into a refusal. */
  #withStringLimits<Result>(shape: Shape, use: (limits: StringLimits) => Result): Result {
    const declared = gather(shape, "pattern");
    const formats = gather(shape, "format").flatMap((format) => {
      // zod has formats of its own, such as "starts_with", and gives each one's meaning as a pattern.
      if (!STRING_FORMATS.has(format) && declared.length === 0)
        this.reader.cannotEnforce(
          "format",
          ` with the value "${format}" (${[...STRING_FORMATS.keys()].join(", ")} can be)`,
        );
      return STRING_FORMATS.get(format) ?? [];
    });
    const minLength = Math.max(0, ...gather(shape, "minLength"));
    const maxLength = Math.min(...gather(shape, "maxLength"));
    try {
      return use(withCountsAsLengths({ patterns: [...formats, ...declared], minLength, maxLength }));
    } catch (error) {
      const keyword = STRING_KEYWORDS.find((name) => gather(shape, name).length > 0);
      if (!keyword) throw error;
      const value = JSON.stringify(gather(shape, keyword)[0]).slice(0, 200);
      this.reader.cannotEnforce(keyword, ` with the value ${value} (${messageOf(error)})`);
      return use({ patterns: [], minLength: 0, maxLength: Infinity });
    }
  }

  #array(shape: Shape): Expression | undefined {
    // Before draft 2020-12, a tuple was a list in `items`, and `additionalItems` described the rest.
    const layouts = shape.parts.map(({ prefixItems = [], items = true, additionalItems = true }) =>
      Array.isArray(items) ? { prefix: items, rest: additionalItems } : { prefix: prefixItems, rest: items },
    );
    const item = (index: number) => this.value(layouts.map(({ prefix, rest }) => prefix[index] ?? rest));
    const [least, most] = [Math.max(0, ...gather(shape, "minItems")), Math.min(...gather(shape, "maxItems"))];
    if (least > most) return undefined;
    const listed = Math.min(most, Math.max(1, ...layouts.map(({ prefix }) => prefix.length)));
    let tail = this.#repeated(COMMA, listed < most ? item(listed) : undefined, least - listed, most - listed);
    for (let index = listed - 1; index >= 0; index--) {
      const value = item(index);
      const goesOn = value && tail && `${index > 0 ? COMMA : ""} ${value} ${tail}`;
      const choice = either([goesOn, index >= least ? NOTHING : undefined]);
      tail = choice && this.rules.add(choice);
    }
    return tail && `"[" ${tail} "]"`;
  }

  /** From `least` to `most` of an item, each after a separator. */
  #repeated(separator: Expression, item: Expression | undefined, least: number, most: number) {
    if (item === undefined || most === 0) return least > 0 ? undefined : NOTHING;
    if (least > MAX_COUNT) return undefined;
    return this.rules.repeat(`${separator} ${item}`, Math.max(least, 0), most > MAX_COUNT ? Infinity : most);
  }

  /** An object's members. If it declares properties, it gets no others, which could repeat a declared name. */
  members(shape: Shape, syntax: MemberSyntax): Expression | undefined {
    const required = new Set(gather(shape, "required").flat());
    const names = [...new Set([...gather(shape, "properties").flatMap(Object.keys), ...required])];
    const nameSchemas = gather(shape, "propertyNames");
    const least = Math.max(0, ...gather(shape, "minProperties"));
    const most = Math.min(...gather(shape, "maxProperties"));
    const separator = literal(syntax.separator);
    if (least > Math.max(required.size, 1)) this.reader.cannotEnforce("minProperties", " above 1");
    const empty = least === 0 ? NOTHING : undefined;
    // `properties: {}` is how a tool says that it takes no arguments.
    const isEmpty =
      least === 0 && gather(shape, "properties").length > gather(shape, "additionalProperties").length;
    if (names.length === 0 && !isEmpty) {
      const member = most > 0 ? syntax.undeclared(nameSchemas, propertySchemas(shape)) : undefined;
      return either([member && `${member} ${this.#repeated(separator, member, 0, most - 1)}`, empty]);
    }
    if (most < names.length)
      this.reader.cannotEnforce("maxProperties", " below the number of declared properties");

    // From the last property back: what may come from here on if no member has been written yet, and if one has.
    let [asFirst, asLater] = [empty, NOTHING];
    for (const name of names.reverse()) {
      const isAllowed = nameSchemas.length === 0 || this.value([{ const: name }, ...nameSchemas]);
      const member = isAllowed ? syntax.declared(name, propertySchemas(shape, name)) : undefined;
      const isRequired = required.has(name);
      if (!member && isRequired) return undefined;
      if (!member) continue;
      const fromHere = this.rules.add(`${member} ${asLater}`);
      asFirst = this.rules.add(either([fromHere, isRequired ? undefined : asFirst])!);
      asLater = this.rules.add(either([`${separator} ${fromHere}`, isRequired ? undefined : asLater])!);
    }
    return asFirst;
  }
}
