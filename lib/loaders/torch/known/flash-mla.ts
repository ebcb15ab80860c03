/** DeepSeek's multi-head latent attention. A value is the first 512 elements of its key. */
import type { SizeRule } from "../../../kernel/signature.js";
import {
  bool,
  float,
  HALVES,
  int,
  INVERSE_ROOT_OF_D,
  multipleOf,
  optional,
  tensor,
  type Details,
  type KnownKernel,
} from "./vocabulary.js";

// The kernels check most shapes. They do not check alignment, and they divide by head counts.
const ROWS: Details = { layout: "rows", align: 16, empty: "refuse" };
const INDICES: Details = { dtype: "int32", align: 16 };
const VALUE_SIZE = 512;

const scale = (name: string) => float(name, INVERSE_ROOT_OF_D, { alias: "scale" });
const lengths = (name: string, count: string) => optional(name, { dtype: "int32", shape: [count] });
const sink = optional("attn_sink", { dtype: "float32", shape: ["heads"] });

/** A decoding op returns these two after its output and log-sum-exp. Calls with the same lengths can reuse them. */
const schedule = [optional("tile_scheduler_metadata", INDICES), optional("num_splits", INDICES)];
const wholeSchedule: SizeRule = [
  "tile_scheduler_metadata and num_splits together, or neither",
  (_, { tile_scheduler_metadata, num_splits }) => !tile_scheduler_metadata === !num_splits,
];
const QUANTISED_CACHE: Details = {
  ...ROWS,
  dtype: ["float8_e4m3fn", "int8", "uint8"],
  shape: ["*", "*", 1, "token_bytes"],
};

export const flashMla: KnownKernel = {
  main: "dense_decode_fwd",
  ops: {
    dense_decode_fwd: {
      parameters: [
        // The op lets a head size of 512 pass, but then its kernel ends the process.
        tensor("q", { ...ROWS, dtype: HALVES, shape: ["batch", "q_length", "groups*kv_heads", 576] }),
        tensor("kcache", { ...ROWS, dtypeOf: "q", shape: ["pages", 64, "kv_heads", "d"] }),
        int("head_size_v", VALUE_SIZE),
        tensor("seqlens_k", { dtype: "int32", shape: ["batch"] }),
        tensor("block_table", { dtype: "int32", shape: ["batch", "*"], layout: "rows", empty: "refuse" }),
        scale("softmax_scale"),
        bool("is_causal", false, { alias: "causal" }),
        ...schedule,
      ],
      returns: 4,
      rules: [wholeSchedule],
    },
    sparse_decode_fwd: {
      parameters: [
        tensor("q", { ...ROWS, dtype: "bfloat16", shape: ["batch", "q_length", "heads", "d"] }),
        tensor("kv", QUANTISED_CACHE),
        tensor("indices", { ...INDICES, shape: ["batch", "q_length", "topk"], empty: "refuse" }),
        lengths("topk_length", "batch"),
        sink,
        ...schedule,
        optional("extra_kv", QUANTISED_CACHE),
        optional("extra_indices", { ...INDICES, shape: ["batch", "q_length", "extra_topk"] }),
        lengths("extra_topk_length", "batch"),
        int("d_v", VALUE_SIZE),
        scale("sm_scale"),
      ],
      returns: 4,
      rules: [wholeSchedule, multipleOf("topk", 64), multipleOf("extra_topk", 64)],
    },
    sparse_prefill_fwd: {
      parameters: [
        tensor("q", { ...ROWS, dtype: "bfloat16", shape: ["queries", "heads", "d"] }),
        tensor("kv", { ...ROWS, dtypeOf: "q", shape: ["keys", 1, "d"] }),
        tensor("indices", { ...INDICES, shape: ["queries", 1, "topk"], empty: "refuse" }),
        scale("sm_scale"),
        int("d_v", VALUE_SIZE),
        sink,
        lengths("topk_length", "queries"),
      ],
      returns: "list",
      rules: [multipleOf("topk", 64), multipleOf("heads", 64)],
    },
  },
};
