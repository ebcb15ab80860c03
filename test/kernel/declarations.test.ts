import fc from "fast-check";
import { Tensor } from "node-kernels";
import { expect, test } from "vitest";
import { declareKernel } from "../../lib/builder/declarations.js";
import { createOp } from "../../lib/kernel/op.js";

const SAMPLES = {
  int: [{ type: "int" }, () => 1],
  tensor: [{ type: "tensor" }, () => Tensor.zeros([1], { device: "cpu" })],
  bool: [{ type: "bool" }, () => true],
} as const;

function typeOfValue(value: unknown): string {
  if (Array.isArray(value)) return `[${value.map(typeOfValue).join(", ")}]`;
  return value instanceof Tensor ? "Tensor" : typeof value;
}

test("the declared result of run is the type of what it returns, for any outputs, returns and result", () => {
  const kinds = fc.array(fc.constantFrom("int", "tensor", "bool"), { maxLength: 3 });
  const property = fc.property(
    fc.nat(3),
    kinds,
    fc.option(fc.nat(3), { nil: undefined }),
    (count, returned, result) => {
      const outputs = Array.from({ length: count }, (_, i) => ({
        name: `y${i}`,
        type: "tensor",
        role: "output",
        like: "x",
      }));
      const signature = { parameters: [...outputs, { name: "x", type: "tensor" }], result };
      const values = () => returned.map((kind) => SAMPLES[kind][1]());
      const op = {
        returns: returned.map((kind) => SAMPLES[kind][0]),
        bind: () => () => (returned.length > 1 ? values() : values()[0]),
      };
      const { ops } = declareKernel("Ops", { ops: new Map([["f", op]]) }, { ops: { f: signature } });
      const declared = /run\(.*\): (.*);/.exec(ops)![1].replace("void", "undefined");
      expect(declared).toBe(typeOfValue(createOp("f", op, signature).run(SAMPLES.tensor[1]())));
    },
  );
  fc.assert(property, { seed: 5, numRuns: 200, examples: [[2, [], 0]] });
});

test("a composite op is declared beside the binary's own, and may be the main one", () => {
  const tensor = { type: "tensor" } as const;
  const composites = new Map([
    ["whole", { parameters: [{ name: "x", ...tensor }], returns: [tensor], body() {} }],
  ]);
  const library = { ops: new Map([["part", { bind: () => () => {} }]]), composites };
  const { ops, run } = declareKernel("Ops", library, { main: "whole", ops: {} });
  expect(ops).toMatch(/whole: \{.*run\(x: Tensor\): Tensor;.*part: Op/s);
  expect(run).toBe('Ops["whole"]["run"]');
});
