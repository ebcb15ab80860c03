/** Cases for the convolutions, recurrences, vision ops and others. Their rules are in `peers/catalogue_reference.py`. */
import { Tensor, type DType, type Kernel, type Shape } from "node-kernels";
import { abs, add, cat, mul, neg, sigmoid } from "node-kernels/ops";
import { integers, random, type Case, type Suites } from "./torch-case.js";

const floats = (...shape: number[]) => random(shape, "float32");

/** Integers from 0 to under `limit`, in no order. */
function scattered(shape: Shape, limit: number, dtype: DType = "int32"): Tensor {
  const length = shape.reduce((count, size) => count * size);
  const values = Int32Array.from({ length }, (_, i) => (Math.imul(i * i + length, 0x9e3779b1) >>> 8) % limit);
  return Tensor.from(values, { shape, dtype });
}

function caseOf(
  rule: string,
  inputs: Case["inputs"],
  outputs: Tensor | Tensor[],
  settings?: Case["settings"],
): Case {
  const title = [rule, ...Object.entries(settings ?? {}).map((entry) => entry.join(" "))].join(", ");
  return { title, rule, settings, inputs, outputs: [outputs].flat() };
}

/** Runs the op that has the rule's name, on inputs and settings that have its parameters' names. */
const plainCase = (
  { ops }: Kernel,
  rule: string,
  inputs: Case["inputs"],
  settings: Record<string, number | boolean> = {},
) => caseOf(rule, inputs, ops[rule]!.run({ ...inputs, ...settings }), settings);

function* causalConv1d(kernel: Kernel): Generator<Case> {
  const filter = { weight: floats(72, 4), bias: floats(72) };
  const x = random([2, 150, 144]).slice(2, 72).transpose();
  yield plainCase(kernel, "causal_conv1d_fwd", { x: floats(2, 72, 151), ...filter }, { silu: true });
  const packed = plainCase(kernel, "causal_conv1d_fwd", { x, ...filter, seq_idx: scattered([2, 150], 2) });
  yield { ...packed, title: "channel-last, packed sequences" };

  const inputs = { x, ...filter, initial_states: random([2, 72, 3]) };
  const final_states_out = random([2, 3, 72]).transpose();
  const out = kernel.ops.causal_conv1d_fwd!.run({ ...inputs, final_states_out });
  yield {
    ...caseOf("causal_conv1d_with_states", inputs, [out, final_states_out]),
    title: "channel-last, with states",
  };

  const step = { x: random([2, 72, 1]), ...filter };
  const conv_state = inputs.initial_states.clone();
  const next = kernel.ops.causal_conv1d_update!.run({ ...step, conv_state });
  const updated = caseOf("causal_conv1d_with_states", { ...inputs, ...step }, [next, conv_state]);
  yield { ...updated, title: "causal_conv1d_update" };
}

function* mambaSsm(kernel: Kernel): Generator<Case> {
  // The longer sequence takes two chunks.
  for (const length of [100, 2100]) {
    const [u, delta, z] = [floats(2, 8, length), floats(2, 8, length), floats(2, 8, length)];
    const matrices = { A: neg(abs(floats(8, 16))), B: floats(2, 16, length), C: floats(2, 16, length) };
    const inputs = { u, delta, ...matrices, D: floats(8), z, delta_bias: floats(8) };
    const last_state_out = floats(2, 8, 16);
    const out = kernel.run({ ...inputs, delta_softplus: true, last_state_out });
    yield { ...caseOf("selective_scan", inputs, [out, last_state_out]), title: `scan of ${length} steps` };
  }
  yield* causalConv1d(kernel);
}

function* rwkv({ ops }: Kernel): Generator<Case> {
  for (const [suffix, dtype] of [
    ["", "float32"],
    ["_bf16", "bfloat16"],
  ] as const) {
    const [w, u, k, v] = [
      neg(abs(floats(48))),
      random([48], dtype),
      random([2, 30, 48], dtype),
      random([2, 30, 48], dtype),
    ];
    const inputs = { w, u, k, v };
    const y = ops[`forward${suffix}`]!.run(inputs);
    yield caseOf("wkv", inputs, y, { dtype });

    const s = Tensor.from([0, 0, -1e38]).expand([2, 48, 3]).clone();
    const halves = [0, 15].map((at) =>
      ops[`forward_with_state${suffix}`]!.run(w, u, k.slice(1, at, at + 15), v.slice(1, at, at + 15), s),
    );
    yield { ...caseOf("wkv", inputs, cat(halves, 1), { dtype }), title: `two halves with a state, ${dtype}` };

    const gy = random([2, 30, 48], dtype);
    yield caseOf("wkv_gradients", { ...inputs, gy }, ops[`backward${suffix}`]!.run({ ...inputs, y, gy }), {
      dtype,
    });
  }
}

function* cvUtils(kernel: Kernel): Generator<Case> {
  const corners = mul(floats(150, 2), 2);
  const dets = cat([corners, add(corners, add(abs(floats(150, 2)), 1))], 1);
  yield plainCase(kernel, "generic_nms", { dets, scores: floats(150) }, { iou_threshold: 0.3 });
  const inputs = scattered([2, 1, 34, 40], 2, "uint8");
  // Labels are arbitrary, but the size of each pixel's component is not.
  const [, sizes] = kernel.ops.cc_2d!.run(inputs, true) as unknown as Tensor[];
  yield caseOf("component_sizes", { inputs }, sizes!);
}

function* deformableDetr(kernel: Kernel): Generator<Case> {
  const inputs = {
    value: floats(3, 60, 2, 32),
    spatial_shapes: integers(
      [
        [6, 8],
        [3, 4],
      ],
      "int64",
    ),
    level_start_index: integers([0, 48], "int64"),
    sampling_loc: sigmoid(floats(3, 7, 2, 2, 4, 2)),
    attn_weight: floats(3, 7, 2, 2, 4),
  };
  yield plainCase(kernel, "ms_deform_attn_forward", inputs);
  yield plainCase(kernel, "ms_deform_attn_backward", { ...inputs, grad_output: floats(3, 7, 64) });
}

function* mra(kernel: Kernel): Generator<Case> {
  const [A_num_block, B_num_block] = [3, 5];
  const indices = scattered([2, 8], A_num_block * B_num_block);
  const [sparse_A, dense_B] = [floats(2, 8, 32, 32), floats(2, 5, 64, 32)];
  yield plainCase(kernel, "mm_to_sparse", { dense_A: floats(2, 3, 64, 32), dense_B, indices });
  yield plainCase(kernel, "sparse_dense_mm", { sparse_A, indices, dense_B }, { A_num_block });
  yield plainCase(kernel, "reduce_sum", { sparse_A, indices }, { A_num_block, B_num_block });
  yield plainCase(kernel, "scatter", { dense_A: floats(2, 3, 32), indices }, { B_num_block });
  yield plainCase(
    kernel,
    "index_max",
    { index_vals: floats(2, 32, 8), indices },
    { A_num_block, B_num_block },
  );
}

function* yoso(kernel: Kernel): Generator<Case> {
  const [query_mask, key_mask] = [scattered([2, 32], 2), scattered([2, 64], 2)];
  const codes = kernel.ops.fast_hash!.run(query_mask, floats(2, 32, 64), key_mask, floats(2, 64, 64), 8, 5);
  const [query_hash_code, key_hash_code] = codes as unknown as [Tensor, Tensor];
  const inputs = { query_mask, query_hash_code, key_mask, key_hash_code, value: floats(2, 64, 64) };
  yield plainCase(kernel, "lsh_cumulation", inputs, { hashtable_capacity: 32 });
  const weighted = { ...inputs, query_weight: floats(2, 32, 32), key_weight: floats(2, 64, 32) };
  for (const version of [1, 4])
    yield plainCase(kernel, "lsh_weighted_cumulation", weighted, { hashtable_capacity: 32, version });
}

function* flashMla(kernel: Kernel): Generator<Case> {
  const firstOf = (results: Tensor) => [results].flat()[0]!;
  const paged = {
    q: random([2, 2, 16, 576]),
    kcache: random([6, 64, 1, 576]),
    seqlens_k: integers([150, 70]),
    block_table: integers([
      [4, 0, 2],
      [5, 1, 3],
    ]),
  };
  yield caseOf("dense_decode", paged, firstOf(kernel.run({ ...paged, causal: true })));
  const sparse = { q: random([5, 64, 576]), kv: random([300, 1, 576]), indices: scattered([5, 1, 128], 300) };
  yield caseOf("sparse_prefill", sparse, firstOf(kernel.ops.sparse_prefill_fwd!.run(sparse)));

  // A cached token is 512 float8 values, a scale for each 128 of them, and 64 bfloat16 values with the rotary embedding.
  const values = random([4, 64, 1, 512]).to("float8_e4m3fn");
  const [scales, rope] = [sigmoid(floats(4, 64, 1, 4)), random([4, 64, 1, 64])];
  const kv = cat(
    [values, scales, rope].map((part) => part.bitcast("uint8")),
    3,
  );
  const step = { q: random([2, 1, 64, 576]), indices: scattered([2, 1, 128], 256) };
  const output = firstOf(kernel.ops.sparse_decode_fwd!.run({ ...step, kv }));
  yield caseOf("sparse_decode", { ...step, values: values.to("float32"), scales, rope }, output);
}

function* punicaSgmv({ run, ops }: Kernel): Generator<Case> {
  const halves = (...shape: number[]) => mul(random(shape, "float16"), 0.25);
  const adapters = (weights: Tensor) => [0, 1].map((index) => weights.select(0, index));
  const [x, y] = [halves(7, 1024), halves(7, 1024)];
  for (const rank of [8, 16]) {
    // Each holds two adapters of two layers.
    const [wa, wb] = [
      rank < 16 ? halves(2, 2, 1024, rank) : halves(2, 2, rank, 1024),
      halves(2, 2, rank, 1024),
    ];
    const [s_start, s_end] = [integers([0, 3]), integers([2, 7])];
    const sum = run(y.clone(), x, adapters(wa), adapters(wb), s_start, s_end, 1, rank);
    yield caseOf("lora_by_segment", { y, x, wa, wb, s_start, s_end }, sum, { rank });
  }
  const inputs = {
    y: halves(7, 16),
    x,
    weights: halves(2, 2, 16, 1024),
    indices: scattered([7], 2, "int64"),
  };
  const sum = ops.add_lora_a_bgmv!.run(inputs.y.clone(), x, adapters(inputs.weights), inputs.indices, 1);
  yield caseOf("product_by_row", inputs, sum);
}

function* eetq({ run, ops }: Kernel): Generator<Case> {
  const quantised = ops.quant_weights!.run(random([128, 192], "float16").to("cpu"), "int8", true);
  const [plain, interleaved, scale] = quantised as unknown as [Tensor, Tensor, Tensor];
  // Up to four rows have a kernel of their own.
  for (const rows of [3, 50]) {
    const input = random([rows, 128], "float16");
    const output = run(input, interleaved.to(input.device), scale.to(input.device));
    yield { ...caseOf("w8_a16_gemm", { input, weight: plain, scale }, output), title: `${rows} rows` };
  }
}

export function* nvfp4Gemm({ run, ops }: Kernel): Generator<Case> {
  const packed = ops.pack!.run(random([64, 128])) as unknown as [Tensor, Tensor, Tensor, Tensor];
  const [qweight, , global_scale, scales] = packed;
  const x = random([2, 128]);
  yield caseOf(
    "nvfp4_gemv",
    { x, qweight, scales: scales.bitcast("float8_e4m3fn"), global_scale },
    run(x, ...packed),
  );
}

function* vllmMoe(kernel: Kernel): Generator<Case> {
  yield plainCase(kernel, "fused_topk", { gating_output: floats(9, 12) }, { topk: 3, renormalize: true });
  yield plainCase(kernel, "moe_sum", { input: random([9, 3, 100]) });
  const { ops } = kernel;
  const input = random([9, 100]);
  yield caseOf("silu_and_mul", { x: input }, ops.silu_and_mul!.run(input));

  const given = Tensor.from([0.02]);
  const results = {
    given: [ops.static_scaled_fp8_quant!.run(input, given), given],
    tensor: ops.dynamic_scaled_fp8_quant!.run(input),
    row: ops.dynamic_per_token_scaled_fp8_quant!.run(input),
  } as unknown as Record<string, [values: Tensor, scale: Tensor]>;
  for (const [scope, [values, scale]] of Object.entries(results)) {
    if (scale !== given) yield caseOf("fp8_scale", { input }, scale, { scope });
    yield caseOf("fp8_values", { input, scale }, values.to("bfloat16"), { scope });
  }
}

function* megablocks(kernel: Kernel): Generator<Case> {
  const x = scattered([3, 50], 8);
  yield plainCase(kernel, "sort", { x: x.select(0, 0) }, { end_bit: 3 });
  yield plainCase(kernel, "histogram", { x: x.select(0, 0) }, { num_bins: 8 });
  for (const rule of ["inclusive_cumsum", "exclusive_cumsum"]) yield plainCase(kernel, rule, { x });
}

function* tinygradRms({ run, ops }: Kernel): Generator<Case> {
  const x = floats(2, 16, 1024);
  yield caseOf("rms_norm", { x, gamma: floats(1024).fill(1) }, run(x), { epsilon: 1e-6 });
  yield caseOf("rms_norm_and_factors", { x }, ops.tinygrad_rms_norm!.run(x));
}

export const CLASSIC_CATALOGUE: Suites = {
  "causal-conv1d": causalConv1d,
  "cv-utils": cvUtils,
  "deformable-detr": deformableDetr,
  "flash-mla": flashMla,
  "mamba-ssm": mambaSsm,
  megablocks,
  mra,
  "punica-sgmv": punicaSgmv,
  "quantization-eetq": eetq,
  rwkv,
  "tinygrad-rms": tinygradRms,
  "vllm-moe": vllmMoe,
  yoso,
};
