// For each op: a call that its kernel can take, and changes to it that would make the kernel misread memory or crash.
import { expect, it } from "vitest";
import { empty, standIn } from "./stand-in.js";

const [f32, f16, bf16, i32, i64, i8, u8] = [
  "float32",
  "float16",
  "bfloat16",
  "int32",
  "int64",
  "int8",
  "uint8",
].map(
  (dtype) =>
    (...shape) =>
      empty(shape, dtype),
);

const wkv = (batch, length, channels) => ({
  w: f32(channels),
  u: f32(channels),
  k: f32(batch, length, channels),
  v: f32(batch, length, channels),
});
const wkvGradient = (length) => ({ ...wkv(1, length, 8), y: f32(1, length, 8), gy: f32(1, length, 8) });
const blockProduct = (dim, blocks) => ({
  dense_A: f32(2, 3, dim, 32),
  dense_B: f32(2, 3, dim, 32),
  indices: i32(2, blocks),
});
const hashed = (count, hashes, width) => ({
  query_mask: i32(1, count),
  query_hash_code: i32(1, count, hashes),
  key_mask: i32(1, count),
  key_hash_code: i32(1, count, hashes),
  value: f32(1, count, width),
  hashtable_capacity: 64,
});
const weighted = (count) => ({
  ...hashed(count, 8, 32),
  query_weight: f32(1, count, 32),
  key_weight: f32(1, count, 32),
});
const vectors = (dim) => ({ query_vector: f32(1, 5, dim), key_vector: f32(1, 5, dim) });
const scan = (groups) => ({ B: f16(2, groups, 4, 9), C: f16(2, groups, 4, 9) });

// prettier-ignore
const CASES = [
  ["causal-conv1d", "causal_conv1d_fwd", { x: f16(2, 9, 8).transpose(), weight: f32(8, 4) }, [
    [{ out: f16(2, 8, 9) }, /"out" .* must have a next-to-last stride of 1/],
    [{ out: f16(2, 5, 8).transpose() }, /"out" .* must have shape/],
    [{ final_states_out: f16(2, 8, 3) }, /"final_states_out" .* next-to-last stride of 1/],
    [{ weight: f32(8, 5) }, "needs width to be from 2 to 4. Here width is 5."],
    [{ seq_idx: i32(2, 9), initial_states: f16(2, 8, 3) }, /seq_idx to come without/],
  ]],
  ["rwkv", "forward_with_state", { ...wkv(2, 5, 48), s: f32(2, 48, 3) }, [
    [{ s: f32(2, 48) }, /"s" .* must have shape/],
    [{ v: f32(2, 4, 48) }, /"v" .* must have shape/],
    [{ ...wkv(1, 5, 48), s: f32(1, 48, 3) }, /Here batch is 1, channels is 48|Here channels is 48, batch is 1/],
  ]],
  ["rwkv", "backward", wkvGradient(1024), [[wkvGradient(1025), /length to be from 1 to 1024/]]],
  ["cv-utils", "cc_2d", { inputs: u8(2, 1, 4, 6) }, [[{ inputs: u8(2, 1, 4, 5) }, /must have shape/]]],
  ["deformable-detr", "ms_deform_attn_forward", {
    value: f32(3, 20, 2, 8), spatial_shapes: i64(2, 2), level_start_index: i64(2),
    sampling_loc: f32(3, 5, 2, 2, 4, 2), attn_weight: f32(3, 5, 2, 2, 4),
  }, [
    [{ im2col_step: 0 }, /im2col_step to be from 1/],
    [{ im2col_step: 2 ** 32 }, /im2col_step to be from 1/],
    [{ level_start_index: i64(1) }, /"level_start_index" .* must have shape/],
    [{ attn_weight: f32(3, 5, 2, 2, 3) }, /"attn_weight" .* must have shape/],
    [{ value: f32(0, 20, 2, 8) }, /must have elements/],
  ]],
  ["mra", "mm_to_sparse", blockProduct(16, 4), [
    [blockProduct(24, 4), /dim to be a multiple of 16/],
    [blockProduct(16, 6), /blocks to be a multiple of 4/],
  ]],
  ["mra", "index_max", { index_vals: f32(2, 32, 8), indices: i32(2, 8), A_num_block: 3, B_num_block: 3 }, [
    [{ index_vals: f32(2, 32, 4), indices: i32(2, 4) }, /blocks to be a multiple of 8/],
    [{ B_num_block: 0 }, /B_num_block to be from 1/],
  ]],
  ["yoso", "lsh_cumulation", hashed(16, 8, 32), [
    [hashed(16, 8, 40), /value_dim to be a multiple of 32/],
    [hashed(16, 40, 32), /hashes to be at most 32/],
    [hashed(12, 8, 32), /queries to be a multiple of 8/],
    [{ hashtable_capacity: 2 ** 23 }, /under 2\^26/],
  ]],
  ["yoso", "lsh_weighted_cumulation", { ...weighted(16), version: 1 }, [
    [{ version: 4 }, /multiples of 256 \/ hashes, unless version is 1/],
    [{ ...weighted(64), ...hashed(64, 4, 32), version: 4 }, /hashes to be a multiple of 8/],
    [{ ...weighted(32), version: 2, hashtable_capacity: 300 }, /power of two/],
  ]],
  ["yoso", "fast_hash", { query_mask: i32(1, 5), key_mask: i32(1, 5), ...vectors(64), num_hash_f: 8, hash_code_len: 6 }, [
    [vectors(96), /power of two/],
    [{ hash_code_len: 0 }, /hash_code_len to be from 1/],
  ]],
  ["quantization-eetq", "w8_a16_gemm", { input: f16(2, 3, 64), weight: i8(64, 128), scale: f16(128) }, [
    [{ input: f32(2, 64) }, /must be float16/],
    [{ input: f16(2, 2, 2, 64) }, /2 or 3 dimensions. Here input has shape \[2, 2, 2, 64\]/],
    [{ input: f16(2, 128) }, /"weight" .* must have shape/],
    [{ scale: f16(64) }, /"scale" .* must have shape/],
  ]],
  ["flash-mla", "dense_decode_fwd", { q: bf16(2, 1, 16, 576), kcache: bf16(3, 64, 1, 576), seqlens_k: i32(2), block_table: i32(2, 2) }, [
    [{ q: bf16(2, 1, 16, 512), kcache: bf16(3, 64, 1, 512) }, /"q" .* must have shape/],
    [{ tile_scheduler_metadata: i32(132, 8) }, /together, or neither/],
  ]],
  ["mamba-ssm", "selective_scan_fwd", { u: f16(2, 6, 9), delta: f16(2, 6, 9), A: f32(6, 4), ...scan(3) }, [
    [scan(4), /dim to be a multiple of the groups in B/],
  ]],
  ["punica-sgmv", "dispatch_bgmv", { y: f16(3, 16), x: f16(3, 1024), w_ptr: i64(2), indices: i64(3) }, [
    [{ x: f16(3, 512) }, /in_features not to be 256, 512 or 768/],
    [{ y: bf16(3, 16) }, /"y" .* must be float16/],
  ]],
  ["punica-sgmv", "sgmv_cutlass", { y: f16(3, 16), x: f16(3, 64), w_ptr: i64(2), s_start: i32(2), s_end: i32(2) }, [
    [{ s_end: i32(1) }, /"s_end" .* must have shape/],
    [{ layer_idx: -1 }, /layer_idx to be from 0/],
  ]],
  ["nvfp4-gemm", "scaled_fp4_quant", { input: bf16(4, 32), input_global_scale: f32(1) }, [
    [{ input: bf16(2, 16, 32) }, /must have shape/],
    [{ input_global_scale: f16(1) }, /must be float32/],
  ]],
  ["vllm-moe", "topk_softmax", { gating_output: f32(5, 4), topk_weights: f32(5, 2) }, [
    [{ topk_weights: f32(5, 5) }, /topk to be at most experts/],
    [{ topk_weights: f32(4, 2) }, /must have shape/],
  ]],
  ["megablocks", "sort", { x: i32(9), end_bit: 4 }, [[{ x_out: i32(8) }, /must have shape/]]],
];

it.each(CASES)("%s's %s refuses what its kernel cannot take", async (kernel, op, named, changes) => {
  const { ops, calls } = await standIn(kernel);
  ops[op].run(named);
  for (const [change, message] of changes)
    expect(() => ops[op].run({ ...named, ...change })).toThrow(message);
  expect(calls).toHaveLength(1);
});
