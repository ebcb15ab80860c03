import type { Parameter } from "../../../kernel/signature.js";
import {
  bool,
  float,
  generator,
  HALVES,
  int,
  INVERSE_ROOT_OF_D,
  optional,
  tensor,
  type Details,
  type KnownKernel,
} from "./vocabulary.js";

// The kernels check most shapes, but not the alignment of their 16-byte loads, and they divide by head counts.
const ROWS: Details = { layout: "rows", align: 16, empty: "refuse" };
const QUERY_SHAPE = ["groups*kv_heads", "d"];

const indices = (name: string) => optional(name, { dtype: "int32", layout: "rows" });
const causal = bool("is_causal", false, { alias: "causal" });
const window = [int("window_size_left", -1), int("window_size_right", -1)];
const softcap = float("softcap", 0);
const scale = float("softmax_scale", INVERSE_ROOT_OF_D, { alias: "scale" });

function attentionInputs(
  queryRows: string[],
  keyRows: string[],
  names = ["k", "v"],
  cache?: Details,
): Parameter[] {
  return [
    tensor("q", { ...ROWS, dtype: HALVES, shape: [...queryRows, ...QUERY_SHAPE] }),
    ...names.map((name) =>
      tensor(name, { ...ROWS, dtypeOf: "q", shape: [...keyRows, "kv_heads", "d"], ...cache }),
    ),
  ];
}

const out = optional("out_", { ...ROWS, like: "q", role: "inout", alias: "out" });
const alibi = optional("alibi_slopes_", { dtype: "float32", alias: "alibi_slopes" });
const offsets = (name: string) => tensor(name, { dtype: "int32", shape: ["offsets"], empty: "refuse" });
const ending = [causal, ...window, softcap, bool("return_softmax", false), generator("gen_")];

export const flashAttention2: KnownKernel = {
  main: "fwd",
  ops: {
    fwd: {
      parameters: [
        ...attentionInputs(["batch", "q_length"], ["batch", "kv_length"]),
        out,
        alibi,
        float("p_dropout", 0),
        scale,
        ...ending,
      ],
      returns: 4,
      result: 0,
    },
    varlen_fwd: {
      parameters: [
        // With a block table, keys have two leading dimensions.
        ...attentionInputs(["tokens"], ["...keys"]),
        out,
        offsets("cu_seqlens_q"),
        offsets("cu_seqlens_k"),
        ...["seqused_k_", "leftpad_k_", "block_table_"].map(indices),
        alibi,
        int("max_seqlen_q"),
        int("max_seqlen_k"),
        float("p_dropout", 0),
        scale,
        bool("zero_tensors", false),
        ...ending,
      ],
      returns: 4,
      result: 0,
    },
    fwd_kvcache: {
      parameters: [
        ...attentionInputs(["batch", "q_length"], ["slots", "kv_length"], ["kcache", "vcache"], {
          role: "inout",
        }),
        ...["k_", "v_"].map((name) => optional(name, { ...ROWS, dtypeOf: "q" })),
        indices("seqlens_k_"),
        ...["rotary_cos_", "rotary_sin_"].map((name) => optional(name, { dtypeOf: "q", align: 16 })),
        ...["cache_batch_idx_", "leftpad_k_", "block_table_"].map(indices),
        alibi,
        out,
        scale,
        causal,
        ...window,
        softcap,
        bool("is_rotary_interleaved", false),
        int("num_splits", 0),
      ],
      returns: 2,
      result: 0,
    },
  },
};

// One op serves batches, packed sequences and caches. With k_new it appends to k and v, so those are never
// replaced by copies; q is marked likewise so that slices of one packed tensor are passed as they lie.
const IN_PLACE: Details = { ...ROWS, role: "inout" };
const hopperTensors = [
  tensor("q", { ...IN_PLACE, dtype: [...HALVES, "float8_e4m3fn"], shape: ["...queries", ...QUERY_SHAPE] }),
  tensor("k", { ...IN_PLACE, dtypeOf: "q", shape: ["...keys", "kv_heads", "d"] }),
  tensor("v", { ...IN_PLACE, dtypeOf: "q", shape: ["...keys", "kv_heads", "value_d"] }),
  ...["k_new", "v_new"].map((name) => optional(name, { ...ROWS, dtypeOf: "q" })),
  optional("q_v", { ...ROWS, dtypeOf: "q", shape: ["...", "q_v_d"] }),
  optional("out", { ...IN_PLACE, shape: ["...queries", "groups*kv_heads", "value_d"] }),
  ...["cu_seqlens_q", "cu_seqlens_k", "cu_seqlens_k_new", "seqused_q", "seqused_k"].map(indices),
  int("max_seqlen_q", null),
  int("max_seqlen_k", null),
  ...["page_table", "kv_batch_idx", "leftpad_k"].map(indices),
  ...["rotary_cos", "rotary_sin"].map((name) => optional(name, { dtypeOf: "q", align: 16 })),
  indices("seqlens_rotary"),
  ...["q_descale", "k_descale", "v_descale"].map((name) =>
    optional(name, { dtype: "float32", layout: "strided" }),
  ),
];
/** With `q_v`, a score also has the product of that and the value. */
const hopperScale = { ...scale, default: { ...INVERSE_ROOT_OF_D, plus: "q_v_d" } };
const hopperTuning = (interleaved: boolean) => [
  softcap,
  bool("is_rotary_interleaved", interleaved),
  optional("scheduler_metadata", { dtype: "int32", role: "inout" }),
  int("num_splits", 0),
  bool("pack_gqa", null),
  int("sm_margin", 0),
];

const hopper = (parameters: Parameter[]): KnownKernel => ({
  main: "fwd",
  ops: { fwd: { parameters: [...hopperTensors, ...parameters], returns: 4, result: 0 } },
});

const chunkedMask = [{ ...hopperScale, optional: true }, causal, ...window, int("attention_chunk", 0)];

export const flashAttention3 = hopper([...chunkedMask, ...hopperTuning(false)]);

export const sglFlashAttention3 = hopper([
  ...chunkedMask,
  ...hopperTuning(true),
  optional("sinks", { dtype: "bfloat16", shape: ["groups*kv_heads"] }),
]);

// Its schema's default scale is 0, which would weigh all keys alike.
export const vllmFlashAttention3 = hopper([
  hopperScale,
  causal,
  ...window,
  ...hopperTuning(false),
  optional("s_aux"),
]);
