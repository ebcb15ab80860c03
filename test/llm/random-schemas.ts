// Random JSON schemas, of all the keywords that are enforced.
import fc from "fast-check";
import { STRING_FORMATS } from "../../lib/llm/grammar/string-formats.js";

const some = (fields, required = {}) =>
  fc.record(fields, { requiredKeys: [] }).map((chosen) => ({ ...required, ...chosen }));
const rarely = (arbitrary) =>
  fc.oneof({ arbitrary, weight: 1 }, { arbitrary: fc.constant(undefined), weight: 3 });
const count = (max: number) => fc.integer({ min: 0, max });
const name = fc.constantFrom("a", "b", "id", 'q"\\', "é😀", "two words", "type", "0");
const bound = fc.oneof(
  fc.integer({ min: -120, max: 1300 }),
  fc.constantFrom(
    0,
    1,
    0.1,
    -0.5,
    2.25,
    1e-7,
    1e15,
    Number.MAX_SAFE_INTEGER,
    -Number.MAX_SAFE_INTEGER,
    1.7e308,
  ),
  fc.double({ min: -5, max: 5, noNaN: true }),
);
const PATTERNS = [
  ...[
    "^[a-z]+$",
    "a.b",
    "^\\d{3}-\\d{2,4}$",
    '^[^x]*"\\\\$',
    "^\\S+\\s\\S+$",
    "^(?!ab)(?=.*\\d)\\w{2,5}$",
    "^a|b$",
  ],
  ...["^\\p{Lu}\\p{Ll}?$", "^[é😀]{1,3}$", "^$|^(ab|\\n)+$", "^[\\x00-\\x1f]$", "(^a$)|(^b+$)"],
];
const constant = fc.oneof(
  name,
  bound,
  fc.constantFrom(null, true, [], [1, "a"], { a: { b: null } }, "\n", "12"),
);

const { schema } = fc.letrec((tie) => {
  const inner = tie("schema");
  const properties = fc.dictionary(name, inner, { maxKeys: 3, noNullPrototype: true });
  const branches = fc.array(inner, { minLength: 1, maxLength: 3 });
  const tagged = (tag) =>
    properties.map((own) => ({
      type: "object",
      properties: { ...own, kind: { const: tag } },
      required: ["kind"],
    }));
  const bounds = {
    minimum: bound,
    maximum: bound,
    exclusiveMinimum: rarely(bound),
    exclusiveMaximum: rarely(bound),
  };
  const lengths = { minLength: count(4), maxLength: count(20) };
  const leaf = fc.oneof(
    some(bounds, { type: "integer" }),
    some(bounds, { type: "number" }),
    some(lengths, { type: "string" }),
    some(
      { pattern: fc.constantFrom(...PATTERNS), minLength: rarely(count(4)), maxLength: rarely(count(50)) },
      { type: "string" },
    ),
    some(
      { format: fc.constantFrom(...STRING_FORMATS.keys()), maxLength: rarely(fc.constantFrom(40, 255)) },
      { type: "string" },
    ),
    some({ ...lengths, minimum: bound, type: fc.constantFrom(["string", "null"], ["integer", "boolean"]) }),
    some({
      enum: fc.uniqueArray(constant, { minLength: 1, selector: JSON.stringify }),
      minLength: rarely(count(2)),
    }),
    fc
      .uniqueArray(fc.string({ unit: fc.constantFrom("a", "b", "é", "ũ"), maxLength: 3 }), { minLength: 1 })
      .map((list) => ({ enum: list })),
    constant.map((value) => ({ const: value })),
  );
  const sizes = { minItems: count(2), maxItems: count(4) };
  return {
    schema: fc.oneof(
      { maxDepth: 3 },
      { arbitrary: leaf, weight: 4 },
      some({ items: inner, prefixItems: rarely(branches), ...sizes }, { type: "array" }),
      {
        weight: 2,
        arbitrary: some(
          {
            properties,
            required: fc.uniqueArray(name, { maxLength: 3 }),
            additionalProperties: rarely(fc.oneof(fc.boolean(), inner)),
          },
          { type: "object" },
        ),
      },
      some(
        {
          additionalProperties: inner,
          propertyNames: some(lengths),
          minProperties: count(1),
          maxProperties: count(3),
        },
        { type: "object" },
      ),
      branches.map((anyOf) => ({ anyOf })),
      fc
        .tuple(inner, some({ ...lengths, minimum: bound, required: fc.uniqueArray(name, { maxLength: 1 }) }))
        .map((allOf) => ({ allOf })),
      fc.tuple(tagged("x"), tagged(2)).map((oneOf) => ({ oneOf })),
      fc.constant({ $ref: "#/$defs/tree" }),
    ),
  };
});

const tree = {
  type: "object",
  properties: { up: { $ref: "#/$defs/tree" }, n: { type: "integer" } },
  required: ["n"],
};

export const randomSchemas = (numRuns: number, seed = 1) =>
  fc.sample(schema, { seed, numRuns }).map((own) => JSON.parse(JSON.stringify({ ...own, $defs: { tree } })));
