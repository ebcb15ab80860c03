/** Reads a JSON schema as a union of shapes, with `$ref`, `allOf`, `anyOf` and `oneOf` worked out. */
import { unescape } from "node:querystring";
import * as v from "valibot";
import { isPlainObject } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";

export const TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"] as const;
/** Here "number" is one that is not whole, so that the types do not overlap. */
export type JsonType = (typeof TYPES)[number];

const Subschema = v.custom<Schema>((value) => typeof value === "boolean" || isPlainObject(value));
const Count = v.pipe(v.number(), v.integer(), v.minValue(0));
const KEYWORDS = {
  type: v.union([v.picklist(TYPES), v.array(v.picklist(TYPES))]),
  nullable: v.boolean(),
  enum: v.array(v.unknown()),
  const: v.unknown(),
  $ref: v.string(),
  allOf: v.array(Subschema),
  anyOf: v.array(Subschema),
  oneOf: v.array(Subschema),
  // Only `not: {}`, which allows nothing.
  not: v.strictObject({}),
  minimum: v.number(),
  maximum: v.number(),
  exclusiveMinimum: v.number(),
  exclusiveMaximum: v.number(),
  minLength: Count,
  maxLength: Count,
  pattern: v.string(),
  format: v.string(),
  prefixItems: v.array(Subschema),
  items: v.union([Subschema, v.array(Subschema)]),
  additionalItems: Subschema,
  minItems: Count,
  maxItems: Count,
  uniqueItems: v.literal(false),
  properties: v.custom<Record<string, Schema>>(
    (value) => isPlainObject(value) && Object.values(value).every((item) => v.is(Subschema, item)),
  ),
  required: v.array(v.string()),
  additionalProperties: Subschema,
  propertyNames: Subschema,
  minProperties: Count,
  maxProperties: Count,
};

/** The standard's other keywords that restrict values. Any keyword in neither list is an annotation, such as `title`. */
const UNENFORCED = new Set(
  `multipleOf contains patternProperties dependencies dependentRequired dependentSchemas if unevaluatedItems
  unevaluatedProperties $dynamicRef $recursiveRef`.split(/\s+/),
);

const ANNOTATION = /^(\$.*|x-.*|title|description|default|examples|definitions|deprecated)$/;

export type Schema = boolean | Readonly<Record<string, unknown>>;
export type Keywords = { [Name in keyof typeof KEYWORDS]?: v.InferOutput<(typeof KEYWORDS)[Name]> };

/** The values that satisfy all of `parts`, none of which needs its references or unions looked at again. */
export interface Shape {
  readonly parts: readonly Keywords[];
  readonly types: readonly JsonType[];
  /** What `enum` and `const` allow, of these types. */
  readonly values: readonly unknown[] | undefined;
}

export const MAX_DEPTH = 64;

export function typeOf(value: unknown): JsonType {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return Number.isInteger(value) ? "integer" : (typeof value as JsonType);
}

export const gather = <Name extends keyof Keywords>({ parts }: Shape, name: Name) =>
  parts.map((part) => part[name]).filter((value) => value !== undefined) as NonNullable<Keywords[Name]>[];

/** The schemas that a property must satisfy. With no name, those for any property that is not declared. */
export const propertySchemas = ({ parts }: Shape, name?: string): Schema[] =>
  parts.map(({ properties = {}, additionalProperties = true }) =>
    name !== undefined && Object.hasOwn(properties, name) ? properties[name]! : additionalProperties,
  );

/** Equal for equal JSON values, whatever the order of their properties. */
const canonical = (value: unknown) =>
  JSON.stringify(value, (_, inner: unknown) =>
    isPlainObject(inner)
      ? Object.fromEntries(Object.entries(inner).sort(([a], [b]) => (a < b ? -1 : 1)))
      : inner,
  );

function among(values: readonly unknown[]) {
  const known = new Set(values.map(canonical));
  return (value: unknown) => known.has(canonical(value));
}

/** The steps that it takes to make a shape of these parts. */
const costOf = (parts: readonly Keywords[]) =>
  parts.reduce((sum, part) => sum + 0.2 + (part.enum?.length ?? 0) / 10, 1);

function shapeOf(parts: readonly Keywords[]): Shape {
  const takes = ({ type = [...TYPES], nullable }: Keywords, candidate: JsonType) => {
    const listed = [type, nullable ? ["null"] : []].flat();
    return listed.includes(candidate) || (candidate === "integer" && listed.includes("number"));
  };
  const types = TYPES.filter((type) => parts.every((part) => !part.not && takes(part, type)));
  const [first, ...others] = parts.flatMap((part) => [
    ...(part.enum ? [part.enum] : []),
    ...("const" in part ? [[part.const]] : []),
  ]);
  const values = others.reduce(
    (kept, list) => kept?.filter(among(list)),
    first?.filter((value) => types.includes(typeOf(value))),
  );
  return {
    parts,
    values,
    types: types.filter((type) => values?.some((one) => typeOf(one) === type) ?? true),
  };
}

export class SchemaReader {
  readonly #keywords = new Map<Schema, Keywords>();

  constructor(
    readonly root: Schema,
    /** What errors call the schema. */
    private readonly name: string,
    /** Whether what cannot be enforced is refused, or else passed over. */
    readonly isStrict: boolean,
    private readonly step: (count?: number) => void,
  ) {
    // An example of the answer, or a wrapper such as `{ name, schema }`, is a valid schema that allows anything.
    const keys = Object.keys(root).filter((key) => !ANNOTATION.test(key));
    const restricts = (key: string) => Object.hasOwn(KEYWORDS, key) || UNENFORCED.has(key);
    if (isStrict && keys.length > 0 && !keys.some(restricts))
      throw this.failure(
        `would allow any value, since "${keys[0]}" is no keyword of JSON Schema. Give one such as { type: "object", properties }`,
      );
  }

  failure(problem: string): KernelError {
    return new KernelError("INVALID_ARGUMENT", `${this.name} ${problem}.`);
  }

  cannotEnforce(keyword: string, detail = ""): void {
    if (!this.isStrict) return;
    throw this.failure(
      `has the keyword "${keyword}", which cannot be enforced${detail}. Remove it, and check that part of the answer yourself`,
    );
  }

  /** The shapes of the values that satisfy all of `schemas`. */
  shapes(schemas: readonly Schema[], depth = 0): Shape[] {
    const unions = schemas.reduce<Keywords[][]>(
      (all, schema) => this.#both(all, this.#expand(schema, depth)),
      [[]],
    );
    return unions.map(shapeOf).filter(({ types }) => types.length > 0);
  }

  #both(left: Keywords[][], right: Keywords[][]): Keywords[][] {
    return left.flatMap((a) =>
      right.map((b) => (this.step(costOf(a) + costOf(b)), [...new Set([...a, ...b])])),
    );
  }

  /** A union of lists of parts. */
  #expand(schema: Schema, depth: number): Keywords[][] {
    if (typeof schema === "boolean") return schema ? [[]] : [];
    if (depth > MAX_DEPTH)
      throw this.failure(`has references or unions over ${MAX_DEPTH} deep, or in a circle`);
    this.step();
    const own = this.#read(schema);
    const { $ref, allOf = [], anyOf, oneOf } = own;
    const expand = (inner: Schema) => this.#expand(inner, depth + 1);
    const conditions = [...($ref === undefined ? [] : [this.#resolve($ref)]), ...allOf].map(expand);
    if (anyOf) conditions.push(anyOf.flatMap(expand));
    if (oneOf) {
      const branches = oneOf.map((branch) => this.#both([[own]], expand(branch)).map(shapeOf));
      if (branches.some((a, i) => branches.slice(0, i).some((b) => !this.#areDisjoint(a, b, depth + 1))))
        this.cannotEnforce(
          "oneOf",
          ' unless its branches differ in type or in a required constant ("anyOf" can be)',
        );
      conditions.push(branches.flat().map(({ parts }) => [...parts]));
    }
    return conditions.reduce((all, next) => this.#both(all, next), [[own]]);
  }

  /** True only if no value can have a shape from each list. */
  #areDisjoint(left: Shape[], right: Shape[], depth: number, looksInside = true): boolean {
    const differ = (a: Shape, b: Shape) => {
      this.step(costOf([...a.parts, ...b.parts]));
      const both = shapeOf([...a.parts, ...b.parts]);
      if (both.types.length === 0) return true;
      if (!looksInside || both.types.some((type) => type !== "object")) return false;
      return gather(both, "required")
        .flat()
        .some((name) => {
          const schemas = [a, b].map((shape) => propertySchemas(shape, name));
          // A branch's property is often the union itself again, so only one that is constant or forbidden is followed.
          const isTag = (schema: Schema) =>
            typeof schema === "boolean" ? !schema : "const" in schema || "enum" in schema;
          if (!schemas.flat().some(isTag)) return false;
          return this.#areDisjoint(
            this.shapes(schemas[0]!, depth),
            this.shapes(schemas[1]!, depth),
            depth,
            false,
          );
        });
    };
    return left.every((a) => right.every((b) => differ(a, b)));
  }

  #read(schema: Exclude<Schema, boolean>): Keywords {
    const known = this.#keywords.get(schema);
    if (known) return known;
    const entries = Object.entries(schema).filter(([keyword, value]) => {
      if (UNENFORCED.has(keyword)) this.cannotEnforce(keyword);
      if (keyword === "$id" && schema !== this.root && JSON.stringify(schema).includes('"$ref"'))
        this.cannotEnforce(keyword, " in a subschema that has references");
      if (!Object.hasOwn(KEYWORDS, keyword)) return false;
      if (v.is(KEYWORDS[keyword as keyof Keywords], value)) return true;
      this.cannotEnforce(keyword, ` with the value ${JSON.stringify(value).slice(0, 80)}`);
      return false;
    });
    const keywords: Keywords = Object.fromEntries(entries);
    // If patterns are passed over, the properties that they declare must not be forbidden as additional ones.
    if ("patternProperties" in schema) delete keywords.additionalProperties;
    this.#keywords.set(schema, keywords);
    return keywords;
  }

  #resolve(reference: string): Schema {
    const [start, ...steps] = reference.split("/");
    const target = steps.reduce<unknown>(
      (parent, step) => {
        const key = unescape(step).replaceAll("~1", "/").replaceAll("~0", "~");
        return Object.hasOwn(Object(parent) as object, key)
          ? (parent as Record<string, unknown>)[key]
          : undefined;
      },
      start === "#" ? this.root : undefined,
    );
    if (v.is(Subschema, target)) return target;
    this.cannotEnforce("$ref", `, since "${reference}" is no path within the schema, such as "#/$defs/name"`);
    return true;
  }
}
