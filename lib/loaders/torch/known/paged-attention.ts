import type { Parameter } from "../../../kernel/signature.js";
import {
  float,
  FLOATS,
  int,
  INVERSE_ROOT_OF_D,
  optional,
  output,
  string,
  tensor,
  type Details,
  type KnownKernel,
} from "./vocabulary.js";

// These kernels check next to nothing. A key's elements lie in `chunks` of `x`, which take 16 bytes.
const KEY_CACHE = ["blocks", "num_kv_heads", "chunks", "block_size", "x"];
const VALUE_CACHE = ["blocks", "num_kv_heads", "chunks*x", "block_size"];
const QUERY = ["sequences", "groups*num_kv_heads", "d"];
/** paged_attention_v2 splits each sequence into partitions of this many tokens. */
const PARTITIONS = ["sequences", "groups*num_kv_heads", "max_seq_len/512"];

/** What a quantised cache is held as. */
const FP8 = ["uint8", "float8_e4m3fn", "float8_e5m2"] as const;
const align = 16;
const scales = [
  string("kv_cache_dtype", "auto"),
  ...["k_scale", "v_scale"].map((name) => tensor(name, { dtype: "float32", empty: "refuse" })),
];

const attention = (...scratch: Parameter[]) => ({
  parameters: [
    output("out", { like: "query", shape: ["sequences", "groups*num_kv_heads", "chunks*x"], empty: "skip" }),
    ...scratch,
    tensor("query", { dtype: FLOATS, shape: QUERY, align }),
    tensor("key_cache", { dtypeOf: "query", dtype: FP8, shape: KEY_CACHE, align, empty: "refuse" }),
    tensor("value_cache", { dtypeOf: "key_cache", shape: VALUE_CACHE.with(2, "d"), align }),
    int("num_kv_heads", { size: "num_kv_heads" }),
    float("scale", INVERSE_ROOT_OF_D),
    tensor("block_tables", { dtype: "int32", shape: ["sequences", "*"] }),
    tensor("seq_lens", { dtype: "int32", shape: ["sequences"] }),
    int("block_size", { size: "block_size" }),
    int("max_seq_len"),
    optional("alibi_slopes", { dtype: "float32", shape: ["groups*num_kv_heads"] }),
    ...scales,
    int("tp_rank", 0),
    int("blocksparse_local_blocks", 0),
    int("blocksparse_vert_stride", 0),
    int("blocksparse_block_size", 64),
    int("blocksparse_head_sliding_step", 0),
  ],
});

const store = (d: string, keyCache: string[], valueCache: string[]) => ({
  parameters: [
    tensor("key", { dtype: FLOATS, shape: ["tokens", "num_kv_heads", d] }),
    tensor("value", { like: "key" }),
    tensor("key_cache", { role: "inout", dtypeOf: "key", dtype: FP8, shape: keyCache }),
    tensor("value_cache", { role: "inout", dtypeOf: "key_cache", shape: valueCache }),
    tensor("slot_mapping", { dtype: "int64", shape: ["tokens"], empty: "skip" }),
    ...scales,
  ],
});

const FLASH_CACHE = ["blocks", "block_size", "num_kv_heads", "d"];
const blockPairs: Details = { dtype: "int64", shape: ["*", 2], empty: "skip" };

export const pagedAttention: KnownKernel = {
  main: "paged_attention_v1",
  ops: {
    paged_attention_v1: attention(),
    paged_attention_v2: attention(
      tensor("exp_sums", { role: "scratch", dtype: "float32", shape: PARTITIONS }),
      tensor("max_logits", { role: "scratch", dtype: "float32", shape: PARTITIONS }),
      tensor("tmp_out", { role: "scratch", dtypeOf: "query", shape: [...PARTITIONS, "d"] }),
    ),
    reshape_and_cache: store("chunks*x", KEY_CACHE, VALUE_CACHE),
    reshape_and_cache_flash: store("d", FLASH_CACHE, FLASH_CACHE),
    swap_blocks: {
      parameters: [
        tensor("src", { shape: ["*", "...block"] }),
        tensor("dst", { role: "inout", dtypeOf: "src", shape: ["*", "...block"] }),
        tensor("block_mapping", { ...blockPairs, onCpu: true }),
      ],
    },
  },
};
