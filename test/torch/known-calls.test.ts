// What `run` passes to the well-known kernels where their Python wrappers do more than hand the arguments on.
import fc from "fast-check";
import { memoryStats, Tensor } from "node-kernels";
import { describe, expect, it, vi } from "vitest";
import { empty, standIn } from "./stand-in.js";

const random = (shape, dtype = "float32") => Tensor.randn(shape, { dtype, device: "cpu", seed: 1 });

describe("causal-conv1d", () => {
  const weight = empty([8, 4]);

  it("gives a channel-last input a channel-last output, and copies states into that layout", async () => {
    const states = random([2, 8, 3], "bfloat16");
    let seen;
    const results = { causal_conv1d_fwd: (call) => void (seen = call.initial_states.toArray()) };
    const { run, calls } = await standIn("causal-conv1d", { results });
    const x = empty([2, 5, 24]).slice(2, 8, 16).transpose();
    expect(run(x, weight, { initial_states: states }).strides).toEqual([40, 1, 8]);
    expect(calls[0].x).toBe(x);
    expect(calls[0].initial_states.strides).toEqual([24, 1, 8]);
    expect(await seen).toEqual(await states.toArray());
  });

  it("passes input and output in a layout that the kernel takes, and in the same one, for any view", async () => {
    const { run, calls } = await standIn("causal-conv1d");
    const order = fc.shuffledSubarray([0, 1, 2], { minLength: 3 });
    const perDimension = (each) => fc.array(each, { minLength: 3, maxLength: 3 });
    const cuts = perDimension(fc.constantFrom("whole", "padded", "shifted", "stepped", "expanded"));
    const property = fc.property(
      order,
      cuts,
      fc.constantFrom(1, 5, 16),
      fc.boolean(),
      (order, cuts, length, inPlace) => {
        const shape = [2, 8, length];
        const stored = order.map((dim) => (cuts[dim] === "whole" ? shape[dim] : 2 * shape[dim] + 8));
        let x = empty(stored).permute([0, 1, 2].map((dim) => order.indexOf(dim)));
        cuts.forEach((cut, dim) => {
          const [start, step] = [cut === "shifted" ? 1 : 0, cut === "stepped" ? 2 : 1];
          x = x.slice(dim, start, cut === "expanded" ? 1 : start + shape[dim] * step, step);
        });
        x = x.expand(shape);
        if (inPlace) x = run(x, weight);
        run(x, weight, inPlace ? { out: x } : {});

        const { x: passed, out } = calls.at(-1);
        const inner = passed.strides[1] === 1 && passed.strides[2] > 1 ? 1 : 2;
        for (const { strides, byteOffset } of [passed, out]) {
          expect(shape[inner] === 1 || strides[inner] === 1).toBe(true);
          // The kernels load 8 elements at a time, unless the sequences lie in rows of another length.
          if (inner === 2 && length % 8 !== 0) continue;
          const steps = strides.filter((_, dim) => dim !== inner && shape[dim] > 1);
          expect([byteOffset / 2, ...steps].filter((step) => step % 8 !== 0)).toEqual([]);
        }
      },
    );
    fc.assert(property, { seed: 3, numRuns: 500 });
  });
});

it("quantises EETQ's weights on the CPU, also where the default device is a GPU", async () => {
  const defaultDevice = vi.fn(() => 0);
  const { ops, calls } = await standIn("quantization-eetq", { defaultDevice });
  const weight = empty([64, 64], "float16");
  ops.quant_weights.run(weight);
  expect(calls[0].origin_weight).toBe(weight);
  expect(defaultDevice).not.toHaveBeenCalled();
});

it("names rwkv's arguments, and still takes torch's names for them", async () => {
  const edit = (parameters) => parameters.map((parameter, index) => ({ ...parameter, name: `_${index}` }));
  const { run, ops, calls } = await standIn("rwkv", { edit });
  const [w, u, k, v] = [[8], [8], [2, 5, 8], [2, 5, 8]].map((shape) => random(shape));
  const y = run({ v, k, u, w });
  ops.forward(w, u, k, { _3: v, _4: y });
  expect(calls.map((call) => [call.w === w, call.v === v, call.y === y])).toEqual(
    Array(2).fill([true, true, true]),
  );

  const longer = await standIn("rwkv", { edit: (parameters) => edit([...parameters, { type: "int" }]) });
  expect(() => longer.run(w, u, k, v)).toThrow(/forward has changed .* takes 6 arguments, not 5/);
});

describe("mamba-ssm's scan", () => {
  const [u, A, B] = [random([2, 3, 5]), random([3, 2]), random([2, 2, 5])];
  const selective_scan_fwd = ({ z_ }) => {
    const chunks = Tensor.from(
      Float32Array.from({ length: 48 }, (_, i) => i),
      { shape: [2, 3, 2, 4], device: "cpu" },
    );
    return [u.clone().fill(1), chunks, ...(z_ ? [u.clone().fill(2)] : [])];
  };

  it("takes B and C without groups, gives the gated output, and frees the rest", async () => {
    const { run, calls } = await standIn("mamba-ssm", { results: { selective_scan_fwd } });
    const before = memoryStats("cpu").liveBytes;
    const outputs = [run(u, u, A, B, B), run(u, u, A, B, B, { z: u })];
    expect(calls[0].B.shape).toEqual([2, 1, 2, 5]);
    expect(await Promise.all(outputs.map(async (output) => (await output.toArray())[0]))).toEqual([1, 2]);
    for (const output of outputs) output.dispose();
    expect(memoryStats("cpu").liveBytes).toBeLessThanOrEqual(before);
  });

  it("picks the last state out of the last chunk", async () => {
    const { run } = await standIn("mamba-ssm", { results: { selective_scan_fwd } });
    const last_state_out = random([2, 3, 2]);
    run(u, u, A, B, B, { last_state_out });
    expect((await last_state_out.toList())[0]).toEqual([
      [5, 7],
      [13, 15],
      [21, 23],
    ]);
    expect(() => run(u, u, A, [1], B)).toThrow(/"B" of selective_scan_fn must be a Tensor/);
  });
});

describe("punica-sgmv", () => {
  const [y, x, bounds] = [empty([3, 128]), empty([3, 64]), empty([2], "int32")];

  it.each([
    [16, "sgmv_shrink", [2, 16, 64], 8 * 2 ** 20],
    [8, "sgmv_cutlass", [2, 64, 8], 120],
  ])("at rank %i starts from zeros with %s", async (rank, first, shape, scratch) => {
    const reads = [];
    const read = (call) => void reads.push(call.y.toArray(), call.w_ptr.toArray());
    const { run, calls } = await standIn("punica-sgmv", { results: { [first]: read } });
    const [wa, wb] = [shape, [2, rank, 128]].map((each) => [empty(each), empty(each)]);
    expect(run(y, x, wa, wb, bounds, bounds, 1, rank)).toBe(y);
    expect(calls.map(({ op, tmp, layer_idx }) => [op, tmp.numel, layer_idx])).toEqual([
      [first, scratch, 1],
      ["sgmv_cutlass", 120, 1],
    ]);
    expect(await reads[0]).toEqual(new Float32Array(3 * rank));
    expect([...(await reads[1])]).toEqual(wa.map(({ address }) => BigInt(address)));

    expect(() => run(y, x, wa, wb, bounds, bounds, 2, rank)).toThrow(/layers to be more than layer_idx/);
    expect(() => run(y, x, wa, [wb[0], wa[0]], bounds, bounds, 1, rank)).toThrow(
      /"wb\[1\]" .* must have shape/,
    );
    expect(() => run(y, x, wa, wb.slice(1), bounds, bounds, 1, rank)).toThrow(/must have shape/);
  });
});

it("nvfp4-gemm quantises the activations, unless there are few enough rows for the GEMV", async () => {
  const alphas = [];
  const product = ({ a, b, alpha }) => (alphas.push(alpha.item()), empty([a.shape[0], b.shape[0]]));
  const results = {
    scaled_fp4_quant: ({
      input: {
        shape: [m, k],
      },
      is_sf_swizzled_layout,
    }) => [
      empty([m, k / 2], "uint8"),
      is_sf_swizzled_layout ? empty([128, k / 64], "int32") : empty([m, k / 16], "uint8"),
    ],
    nvfp4_gemv: product,
    cutlass_scaled_fp4_mm: product,
  };
  const { run, ops, calls } = await standIn("nvfp4-gemm", { results });
  const packed = ops.pack(empty([32, 64]).fill(-2));
  expect(await packed[2].toList()).toEqual([1344]);
  expect([1, 3].map((rows) => run(empty([rows, 2, 64]).fill(4), ...packed).shape)).toEqual([
    [1, 2, 32],
    [3, 2, 32],
  ]);
  expect(calls.slice(2).map(({ op }) => op)).toEqual([
    "nvfp4_gemv",
    "scaled_fp4_quant",
    "cutlass_scaled_fp4_mm",
  ]);
  expect(await Promise.all(alphas)).toEqual([Math.fround(1 / 1344), Math.fround(1 / (1344 * 672))]);
});

describe("vllm-moe", () => {
  it("zeroes the scale that the kernel takes a maximum with", async () => {
    const { ops } = await standIn("vllm-moe");
    const x = random([4, 8]);
    for (let round = 0; round < 3; round++) {
      const [values, scale] = ops.dynamic_scaled_fp8_quant.run(x);
      expect([values.dtype, await scale.item()]).toEqual(["float8_e4m3fn", 0]);
      scale.fill(7).dispose();
    }
  });

  it("renormalises the chosen experts' weights", async () => {
    const topk_softmax = ({ topk_weights }) => void topk_weights.fill(0.125);
    const { run } = await standIn("vllm-moe", { results: { topk_softmax } });
    const [weights, experts] = run(empty([1, 8]), 2, { renormalize: true });
    expect([await weights.toList(), experts.dtype, experts.shape]).toEqual([[[0.5, 0.5]], "int32", [1, 2]]);
  });
});
