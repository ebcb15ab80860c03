import { describe, expect, it } from "vitest";
import { mergeParameters } from "../../lib/kernel/op.js";
import { parseSignatures } from "../../lib/kernel/signature.js";
import { KNOWN_KERNELS } from "../../lib/loaders/torch/known/index.js";
import { empty, standIn } from "./stand-in.js";

it.each([...KNOWN_KERNELS])("the table for %s holds well-formed signatures", async (name, load) => {
  const { main, ops, composites = {} } = await load();
  const plain = Object.entries(ops).map(([op, { parameters, result }]) => [op, { parameters, result }]);
  const signatures = JSON.parse(JSON.stringify({ main, ops: Object.fromEntries(plain) }));
  expect(parseSignatures(signatures, name)).toEqual(signatures);
  for (const [op, signature] of plain)
    expect(mergeParameters(op, signature.parameters, signature)).toBeDefined();
  expect([undefined, ...Object.keys({ ...ops, ...composites })]).toContain(main);
});

describe("activation", () => {
  it("halves the last size of gated outputs only", async () => {
    const { ops } = await standIn("activation");
    const sizes = Object.entries(ops).map(([name, op]) => [name, op.run(empty([2, 3, 8])).shape]);
    expect(sizes).toEqual(Object.keys(ops).map((name) => [name, [2, 3, name.includes("_and_") ? 4 : 8]]));
    expect(() => ops.silu_and_mul.run(empty([2, 7]))).toThrow(/must have shape \[\.\.\.rows, 2\*d\]/);
  });

  it("keeps empty tensors from the kernel", async () => {
    const { ops, calls } = await standIn("activation");
    expect([ops.silu.run(empty([3, 0])).shape, ops.gelu_and_mul.run(empty([0, 8])).shape]).toEqual([
      [3, 0],
      [0, 4],
    ]);
    expect(calls).toEqual([]);
  });
});

describe.each(["flash-attn2", "flash-attn3", "vllm-flash-attn3", "sgl-flash-attn3"])("%s", (name) => {
  const [q, kv] = [empty([2, 5, 6, 64]), empty([2, 7, 2, 64])];

  it("scales by the head size unless told otherwise", async () => {
    const { run, calls } = await standIn(name);
    run(q, kv, kv, { causal: true });
    run(q, kv, kv, { scale: 0.75 });
    expect(calls.map((call) => call.softmax_scale)).toEqual([0.125, 0.75]);
    expect(() => run(q, kv, kv, { causal: true, is_causal: false })).toThrow(/got "causal" twice/);
  });

  it("refuses what would crash it", async () => {
    const { run, calls } = await standIn(name);
    const fourHeads = empty([2, 7, 4, 64]);
    expect(() => run(q, fourHeads, fourHeads)).toThrow(/"q" of fwd must have shape .*groups\*kv_heads/);
    expect(() => run(empty([2, 0, 6, 64]), kv, kv)).toThrow(/"q" of fwd must have elements/);
    expect(() => run(q, kv, empty([2, 8, 2, 64]))).toThrow(/"v" of fwd must have shape/);
    expect(calls).toEqual([]);
  });
});

it.each(["flash-attn3", "vllm-flash-attn3", "sgl-flash-attn3"])(
  "%s counts q_v in its scale",
  async (name) => {
    const { run, calls } = await standIn(name);
    run(empty([1, 5, 2, 64]), empty([1, 7, 2, 64]), empty([1, 7, 2, 192]), { q_v: empty([1, 5, 2, 192]) });
    expect(calls[0].softmax_scale).toBe(1 / 16);
  },
);

describe("paged-attention", () => {
  const one = empty([1], "float32");
  const inputs = [empty([3, 8, 64]), empty([9, 2, 8, 16, 8]), empty([9, 2, 64, 16])];
  const named = {
    block_tables: empty([3, 70], "int32"),
    seq_lens: empty([3], "int32"),
    max_seq_len: 1025,
    k_scale: one,
    v_scale: one,
  };

  it("takes sizes from the caches, and checks the ones it is given", async () => {
    const { run } = await standIn("paged-attention");
    expect(run(...inputs, named).shape).toEqual([3, 8, 64]);
    expect(() => run(...inputs, { ...named, block_size: 32 })).toThrow(/"key_cache" .* must have shape/);
  });

  it("takes a cache of the query's dtype or a quantised one, and no other", async () => {
    const { run } = await standIn("paged-attention");
    const quantised = [empty([9, 2, 4, 16, 16], "uint8"), empty([9, 2, 64, 16], "uint8")];
    expect(run(inputs[0], ...quantised, { ...named, kv_cache_dtype: "fp8" }).dtype).toBe("bfloat16");
    expect(() => run(empty([3, 8, 64], "float32"), ...inputs.slice(1), named)).toThrow(
      /must be float32 or uint8/,
    );
  });

  it("needs scratch for each partition begun", async () => {
    const { run } = (await standIn("paged-attention")).ops.paged_attention_v2;
    expect(run(...inputs, { ...named, exp_sums: empty([3, 8, 3], "float32") }).shape).toEqual([3, 8, 64]);
    expect(() => run(...inputs, { ...named, exp_sums: empty([3, 8, 2], "float32") })).toThrow(
      /here \[3, 8, 3\]/,
    );
  });
});

describe("another release of a well-known kernel", () => {
  const x = empty([2, 4]);

  it("keeps its signature when it lacks an option", async () => {
    const edit = (parameters) => parameters.filter(({ name }) => name !== "threshold");
    const { ops } = await standIn("activation", { edit });
    expect(ops.fatrelu_and_mul.run(x).shape).toEqual([2, 2]);
  });

  it.each([
    ['it no longer takes "input"', (parameters) => parameters.with(1, { name: "x", type: "tensor" })],
    ['it now needs the tensor "scales"', (parameters) => [...parameters, { name: "scales", type: "tensor" }]],
    ['"input" has another type', (parameters) => parameters.with(1, { ...parameters[1], list: true })],
    ["its tensors are in another order", (parameters) => parameters.toReversed()],
  ])("has no run when %s, and says so", async (change, edit) => {
    const { ops } = await standIn("activation", { edit });
    expect(() => ops.silu.run(x)).toThrow(
      `silu has changed since node-kernels' signature for it was written: ${change}.`,
    );
  });

  it("does not let run give all of an op's results in place of the one that it used to", async () => {
    const { run, ops, calls } = await standIn("flash-attn2", {
      edit: (parameters) => parameters.slice(1, 3),
    });
    expect(() => run(x, x)).toThrow(/fwd has changed .* no longer takes "q"/);
    ops.fwd(x, x);
    expect(calls).toHaveLength(1);
  });

  it("says so through a composite too", async () => {
    const { run } = await standIn("mamba-ssm", { edit: (parameters) => parameters.slice(1) });
    expect(() => run(x, x, x, x, x)).toThrow(/selective_scan_fwd has changed/);
  });
});
