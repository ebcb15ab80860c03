import fc from "fast-check";
import { KernelError } from "node-kernels";
import { describe, expect, it } from "vitest";
import { formatType, parseSchema } from "../../lib/loaders/torch/schema.js";

function summary(text) {
  const { arguments: args, returns, ...names } = parseSchema(text);
  return {
    ...names,
    arguments: args.map((each) => ({ ...each, type: formatType(each.type) })),
    returns: returns.map(formatType),
  };
}

describe("parseSchema", () => {
  it.each([
    ["Tensor! x", "Tensor", true],
    ["Tensor(a) x", "Tensor", false],
    ["Tensor(out!)? x", "Tensor?", true],
    ["Tensor!? x", "Tensor?", true],
    ["Tensor(a!)[] x", "Tensor[]", true],
    ["Tensor[](b!) x", "Tensor[]", true],
    ["Tensor($0! -> ) x", "Tensor", true],
    ["Tensor(a -> *) x", "Tensor", false],
    ["Tensor?[] x", "Tensor?[]", false],
    ["SymInt[2]? x", "SymInt[]?", false],
    ["__torch__.torch.classes.ns.State x", "__torch__.torch.classes.ns.State", false],
  ])("reads %s", (argument, type, mutable) => {
    expect(summary(`f(${argument}) -> ()`).arguments).toEqual([{ name: "x", type, mutable }]);
  });

  it.each([
    ["float x=1.0000000000000001e-05", 1e-5],
    ["float x=0.", 0],
    ["int x=9223372036854775807", 2n ** 63n - 1n],
    ["int[2] x=1", [1, 1]],
    ["int[] x=[-2, -1]", [-2, -1]],
    [String.raw`str x='a\',\n)\101'`, "a',\n)A"],
    ["ScalarType? x=long", "long"],
    ["bool x = false", false],
  ])("reads the default of %s", (argument, value) => {
    expect(parseSchema(`f(${argument}) -> ()`).arguments[0].default).toEqual(value);
  });

  it("says where a schema goes wrong", () => {
    expect(() => parseSchema("f(Tensor x y) -> ()")).toThrow('expected "," or ")" at character 12');
  });

  const word = fc.stringMatching(/^[a-z_][a-z0-9_]{0,8}$/);
  const type = fc
    .tuple(
      fc.constantFrom("Tensor", "int", "SymInt", "float", "bool", "str", "ScalarType", "Device"),
      fc.array(fc.constantFrom("?", "[]"), { maxLength: 3 }),
    )
    .map(([base, suffixes]) => base + suffixes.join(""));
  const scalar = fc.oneof(
    fc.constant(null),
    fc.boolean(),
    fc.integer(),
    fc.double({ min: 1e-30, max: 1e15, noNaN: true }),
    fc.string(),
  );
  const argument = fc.record(
    {
      name: word,
      type,
      mutable: fc.boolean(),
      default: fc.oneof(scalar, fc.array(scalar, { maxLength: 3 })),
    },
    { requiredKeys: ["name", "type", "mutable"] },
  );
  const schema = fc.record({
    name: word,
    overload: fc.oneof(fc.constant(""), word),
    arguments: fc.array(argument),
    returns: fc.array(type, { maxLength: 4 }),
  });

  function printValue(value) {
    if (Array.isArray(value)) return `[${value.map(printValue)}]`;
    return value === null
      ? "None"
      : value === true
        ? "True"
        : value === false
          ? "False"
          : JSON.stringify(value);
  }

  function print({ name, overload, arguments: args, returns }, gap) {
    const printed = args.map((each) => {
      const marked = each.type.replace(/^\w+/, (base) => base + (each.mutable ? "(a!)" : ""));
      return `${marked} ${gap}${each.name}${"default" in each ? `${gap}=${gap}${printValue(each.default)}` : ""}`;
    });
    const results = returns.length === 1 && gap ? `${returns[0]} result` : `(${returns.join(`,${gap}`)})`;
    return `${gap && "ns::"}${name}${overload && `.${overload}`}(${gap}${printed.join(`,${gap}`)})${gap}->${results}`;
  }

  it("gives back any schema that was printed, however it is spaced", () => {
    const property = fc.property(schema, fc.constantFrom("", " ", "\n\t "), (expected, gap) => {
      expect(summary(print(expected, gap))).toEqual(expected);
    });
    fc.assert(property, { seed: 3, numRuns: 300 });
  });

  it("parses a mangled schema or refuses it with a KernelError", () => {
    const property = fc.property(schema, fc.nat(), fc.nat(5), fc.string(), (valid, place, cut, insert) => {
      const text = print(valid, " ");
      const at = place % text.length;
      try {
        return parseSchema(text.slice(0, at) + insert + text.slice(at + cut)).name !== "";
      } catch (error) {
        return error instanceof KernelError;
      }
    });
    fc.assert(property, { seed: 3, numRuns: 500 });
  });
});
