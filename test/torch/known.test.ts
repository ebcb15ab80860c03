import { Tensor } from "node-kernels";
import { describe, expect, it } from "vitest";
import { createKernel } from "../../lib/kernel/kernel.js";
import { parseSignatures } from "../../lib/kernel/signature.js";
import { frameBuffer } from "../../lib/runtime/native/binding.js";
import { KNOWN_KERNELS, knownSignatures } from "../../lib/loaders/torch/known/index.js";

const empty = (shape, dtype = "bfloat16") => Tensor.empty(shape, { dtype, device: "cpu" });

/** A well-known kernel whose ops only count their calls. `edit` changes what its binary declares. */
function standIn(name, edit = (parameters) => parameters) {
  const repo = `kernels-community/${name}`;
  const calls = [];
  const ops = new Map(
    Object.entries(KNOWN_KERNELS.get(repo).ops).map(([op, { parameters }]) => {
      const declared = edit(parameters.map(({ name, type, optional }) => ({ name, type, optional })));
      return [
        op,
        {
          parameters: declared,
          bind: () => () => void calls.push(new Float64Array(frameBuffer).slice(0, 400)),
        },
      ];
    }),
  );
  return { calls, ...createKernel({ repo }, { ops, signatures: knownSignatures(repo, ops) }, []) };
}

it.each([...KNOWN_KERNELS])("the table for %s holds well-formed signatures", (repo, { main, ops }) => {
  const plain = Object.entries(ops).map(([name, { parameters, result }]) => [name, { parameters, result }]);
  const signatures = JSON.parse(JSON.stringify({ main, ops: Object.fromEntries(plain) }));
  expect(parseSignatures(signatures, repo)).toEqual(signatures);
});

describe("activation", () => {
  it("halves the last size of gated outputs only", () => {
    const { ops } = standIn("activation");
    const sizes = Object.entries(ops).map(([name, op]) => [name, op.run(empty([2, 3, 8])).shape]);
    expect(sizes).toEqual(Object.keys(ops).map((name) => [name, [2, 3, name.includes("_and_") ? 4 : 8]]));
    expect(() => ops.silu_and_mul.run(empty([2, 7]))).toThrow(/must have shape \[\.\.\.rows, 2\*d\]/);
  });

  it("keeps empty tensors from the kernel", () => {
    const { ops, calls } = standIn("activation");
    expect([ops.silu.run(empty([3, 0])).shape, ops.gelu_and_mul.run(empty([0, 8])).shape]).toEqual([
      [3, 0],
      [0, 4],
    ]);
    expect(calls).toEqual([]);
  });
});

describe.each(["flash-attn2", "flash-attn3", "vllm-flash-attn3"])("%s", (name) => {
  const [q, kv] = [empty([2, 5, 6, 64]), empty([2, 7, 2, 64])];

  it("scales by the head size unless told otherwise", () => {
    const { run, calls } = standIn(name);
    run(q, kv, kv, { causal: true });
    run(q, kv, kv, { scale: 0.75 });
    expect(calls.map((frame) => [frame.includes(0.125), frame.includes(0.75)])).toEqual([
      [true, false],
      [false, true],
    ]);
    expect(() => run(q, kv, kv, { causal: true, is_causal: false })).toThrow(/got "causal" twice/);
  });

  it("refuses what would crash it", () => {
    const { run, calls } = standIn(name);
    const fourHeads = empty([2, 7, 4, 64]);
    expect(() => run(q, fourHeads, fourHeads)).toThrow(/"q" of fwd must have shape .*groups\*kv_heads/);
    expect(() => run(empty([2, 0, 6, 64]), kv, kv)).toThrow(/"q" of fwd must have elements/);
    expect(() => run(q, kv, empty([2, 8, 2, 64]))).toThrow(/"v" of fwd must have shape/);
    expect(calls).toEqual([]);
  });
});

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

  it("takes sizes from the caches, and checks the ones it is given", () => {
    const { run } = standIn("paged-attention");
    expect(run(...inputs, named).shape).toEqual([3, 8, 64]);
    expect(() => run(...inputs, { ...named, block_size: 32 })).toThrow(/"key_cache" .* must have shape/);
  });

  it("takes a cache of the query's dtype or a quantised one, and no other", () => {
    const { run } = standIn("paged-attention");
    const quantised = [empty([9, 2, 4, 16, 16], "uint8"), empty([9, 2, 64, 16], "uint8")];
    expect(run(inputs[0], ...quantised, { ...named, kv_cache_dtype: "fp8" }).dtype).toBe("bfloat16");
    expect(() => run(empty([3, 8, 64], "float32"), ...inputs.slice(1), named)).toThrow(
      /must be float32 or uint8/,
    );
  });

  it("needs scratch for each partition begun", () => {
    const { run } = standIn("paged-attention").ops.paged_attention_v2;
    expect(run(...inputs, { ...named, exp_sums: empty([3, 8, 3], "float32") }).shape).toEqual([3, 8, 64]);
    expect(() => run(...inputs, { ...named, exp_sums: empty([3, 8, 2], "float32") })).toThrow(
      /here \[3, 8, 3\]/,
    );
  });
});

describe("another release of a well-known kernel", () => {
  const x = empty([2, 4]);

  it("keeps its signature when it lacks an option", () => {
    const { ops } = standIn("activation", (parameters) =>
      parameters.filter(({ name }) => name !== "threshold"),
    );
    expect(ops.fatrelu_and_mul.run(x).shape).toEqual([2, 2]);
  });

  it.each([
    ["renames a tensor", (parameters) => parameters.with(1, { name: "x", type: "tensor" })],
    ["needs another tensor", (parameters) => [...parameters, { name: "scales", type: "tensor" }]],
  ])("loses it when it %s", (_, edit) => {
    expect(() => standIn("activation", edit).ops.silu.run(x)).toThrow(/has no signature/);
  });
});
