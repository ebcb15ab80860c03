import fc from "fast-check";
import { captureGraph, getKernel, scope, Tensor } from "node-kernels";
import * as ops from "node-kernels/ops";
import { assertClose } from "node-kernels/testing";
import { expect, test } from "vitest";
import { addExperts, canGroup } from "../../lib/ops/matmul/experts.js";
import { groupSizeFor, randomRows } from "../../scripts/bench/support/random-blocks.js";
import { describeGpu } from "../support/gpu.js";

const device = "cuda:0";
const randn = (shape: number[], seed: number, dtype = "float32" as const) =>
  Tensor.randn(shape, { seed, dtype, device });

/** Quantised, or with no format plain. */
function matrix(format, dtype, rows: number, columns: number, seed: number) {
  if (!format) return ops.mul(randn([rows, columns], seed, dtype), columns ** -0.5);
  const bytes = Tensor.from(new Uint8Array(randomRows(format, rows + seed, columns)), { device });
  const options = { format, shape: [rows, columns], groupSize: groupSizeFor(format) };
  return new ops.QuantizedMatrix(bytes.reshape([rows + seed, -1]).slice(0, seed), options);
}

function expertsOf({ format, dtype, count, active, hidden, width, renormalizes }) {
  const [gate, up] = [1, 2].map((seed) => matrix(format, dtype, count * width, hidden, seed));
  const down = matrix(format, dtype, count * hidden, width, 3);
  return { count, active, renormalizes, gate, up, down, activation: "silu" as const };
}

/** Runs every expert on every token in float32, and gives those that were not chosen no share. */
function densely(x: Tensor, logits: Tensor, { count, active, renormalizes, gate, up, down }): Tensor {
  const floats = (weight) => (weight instanceof Tensor ? weight.to("float32") : ops.dequantize(weight));
  const { values, indices } = ops.topk(ops.softmax(logits, -1), active);
  const chosen = renormalizes ? ops.div(values, ops.sum(values, -1, { keepDim: true })) : values;
  const shares = ops.scatter(Tensor.zeros(logits.shape, { device }), 1, indices, chosen);
  const inner = ops.linear(x.to("float32"), floats(up), { gate: floats(gate), activation: "silu" });
  const byExpert = inner.reshape([x.shape[0]!, count, -1]).transpose(0, 1);
  const results = ops.matmul(byExpert, floats(down).reshape([count, x.shape[1]!, -1]).transpose(1, 2));
  return ops.sum(ops.mul(results, shares.transpose().unsqueeze(2)), 0);
}

describeGpu("a mixture of experts on the device", () => {
  test("equals all experts' results, weighted by the routing", async () => {
    // Models use float16 on sm_75, whose tensor cores lack bfloat16.
    const isTuring = (await getKernel("builtin:attention")).variant.endsWith("75");
    const cases = fc.record({
      format: fc.constantFrom(undefined, undefined, "Q4_K", "Q6_K", "Q8_0", "INT4"),
      dtype: fc.constantFrom("float16", isTuring ? "float16" : "bfloat16"),
      count: fc.constantFrom(1, 4, 33, 128),
      active: fc.constantFrom(1, 2, 8, 40),
      tokens: fc.constantFrom(1, 3, 5, 33, 300),
      sizes: fc.tuple(fc.integer({ min: 1, max: 40 }), fc.integer({ min: 1, max: 40 })),
      renormalizes: fc.boolean(),
      skew: fc.constantFrom(0, 5),
    });
    const property = fc.asyncProperty(cases, ({ tokens, sizes, skew, ...rest }) =>
      scope(async () => {
        const unit = !rest.format ? 8 : rest.format.endsWith("_K") ? 256 : 32;
        const [hidden, width] = sizes.map((size) => Math.ceil((8 * size) / unit) * unit);
        const experts = expertsOf({ ...rest, active: Math.min(rest.active, rest.count), hidden, width });
        expect(canGroup(experts)).toBe(true);
        const x = randn([tokens, hidden], 4, rest.dtype);
        const logits = ops.add(randn([tokens, rest.count], 5), ops.mul(randn([rest.count], 6), skew));
        const total = randn([tokens, hidden], 7);
        const expected = ops.add(total, densely(x, logits, experts));
        addExperts(total, x, logits, experts);
        await assertClose(total, expected, { atol: rest.dtype === "float16" ? 0.008 : 0.06, rtol: 0 });
      }),
    );
    await fc.assert(property, { seed: 16, numRuns: 40 });
  });

  test("a graph follows new routing, and a token whose logits are NaN spoils no other", () =>
    scope(async () => {
      const sizes = { count: 16, active: 4, hidden: 256, width: 256 };
      const experts = expertsOf({ ...sizes, format: "Q4_K", dtype: "float16", renormalizes: true });
      const [x, logits] = [randn([9, 256], 1, "float16"), randn([9, 16], 2)];
      const total = Tensor.zeros([9, 256], { device });
      using graph = captureGraph(() => addExperts(total, x, logits, experts));
      logits.copyFrom(randn([9, 16], 3));
      const expected = densely(x, logits, experts);
      logits.select(0, 0).fill(NaN);
      total.fill(0);
      graph.replay();
      await assertClose(total.slice(0, 1), expected.slice(0, 1), { atol: 0.008, rtol: 0 });
      expect(await total.select(0, 0).toList()).toEqual(Array(256).fill(NaN));
    }));
});
