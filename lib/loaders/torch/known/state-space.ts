/** Mamba's two kernels: the short causal convolution, and the selective scan. */
import type { Composite } from "../../../kernel/library.js";
import type { Tensor } from "../../../runtime/tensor/tensor.js";
import {
  between,
  bool,
  FLOATS,
  optional,
  output,
  tensor,
  tensors,
  type Details,
  type KnownKernel,
} from "./vocabulary.js";

// Both load 16 bytes at a time, and neither checks the alignment.
const align = 16;

const SEQUENCES = ["batch", "dim", "length"];
const filter = [
  tensor("weight", { dtype: FLOATS, shape: ["dim", "width"], layout: "strided" }),
  optional("bias", { dtypeOf: "weight", shape: ["dim"] }),
];
const silu = bool("silu_activation", false, { alias: "silu" });
const width = between("width", 2, 4);
/** The last `width - 1` inputs of each sequence. The kernel checks that size, and that `x` is channel-last too. */
const STATES: Details = { dtypeOf: "x", shape: ["batch", "dim", "*"], layout: "columns", align };
const perSequence = (name: string) => optional(name, { dtype: "int32", shape: ["batch"] });

export const causalConv1d: KnownKernel = {
  main: "causal_conv1d_fwd",
  ops: {
    causal_conv1d_fwd: {
      parameters: [
        tensor("x", { dtype: FLOATS, shape: SEQUENCES, layout: "rows-or-columns", align }),
        ...filter,
        optional("seq_idx", { dtype: "int32", shape: ["batch", "length"] }),
        optional("initial_states", STATES),
        output("out", { like: "x", stridesOf: "x", layout: "rows-or-columns", align, empty: "skip" }),
        optional("final_states_out", { ...STATES, role: "inout" }),
        silu,
      ],
      rules: [
        width,
        [
          "seq_idx to come without initial_states and final_states_out",
          (_, { seq_idx, initial_states, final_states_out }) =>
            !seq_idx || !(initial_states ?? final_states_out),
        ],
      ],
    },
    causal_conv1d_update: {
      parameters: [
        tensor("x", { dtype: FLOATS, shape: SEQUENCES, layout: "strided" }),
        tensor("conv_state", { role: "inout", dtypeOf: "x", shape: ["*", "dim", "*"], layout: "strided" }),
        ...filter,
        output("out", { like: "x", stridesOf: "x", layout: "strided", empty: "skip" }),
        silu,
        perSequence("cache_seqlens"),
        perSequence("conv_state_indices"),
      ],
      rules: [width],
    },
  },
};

const ROWS: Details = { layout: "rows", align };
const perChannel = (name: string) => optional(name, { dtype: "float32", shape: ["dim"] });
/** Either float32 `[dim, states]`, or `[batch, groups, states, length]` in the dtype of `u`. The kernel checks which. */
const projection = (name: string) =>
  tensor(name, { ...ROWS, dtypeOf: "u", dtype: "float32", empty: "refuse" });

interface ScanArguments
  extends
    Record<"u" | "delta" | "A" | "B" | "C", Tensor>,
    Record<"D" | "z" | "delta_bias" | "last_state_out", Tensor | null> {
  delta_softplus: boolean;
}

const selectiveScan: Composite = {
  parameters: [
    ...["u", "delta", "A", "B", "C"].map((name) => tensor(name)),
    ...["D", "z", "delta_bias"].map((name) => optional(name)),
    bool("delta_softplus", false),
    optional("last_state_out"),
  ],
  returns: tensors(1),
  body({ u, delta, A, B, C, D, z, delta_bias, delta_softplus, last_state_out }: ScanArguments, op) {
    const grouped = [B, C].map((each) => (each.shape.length === 3 ? each.unsqueeze(1) : each));
    const results = op("selective_scan_fwd").run(u, delta, A, ...grouped, D, z, delta_bias, delta_softplus);
    const [out, chunks, gated] = results as unknown as [Tensor, Tensor, Tensor?];
    // For each chunk of the sequence the kernel keeps pairs: the decay so far, then the state.
    last_state_out?.copyFrom(chunks.select(2, -1).slice(2, 1, Infinity, 2));
    return gated ?? out;
  },
};

export const mambaSsm: KnownKernel = {
  main: "selective_scan_fn",
  composites: { selective_scan_fn: selectiveScan },
  ops: {
    ...causalConv1d.ops,
    selective_scan_fwd: {
      parameters: [
        tensor("u", { ...ROWS, dtype: FLOATS, shape: SEQUENCES, empty: "refuse" }),
        tensor("delta", { ...ROWS, like: "u" }),
        tensor("A", { dtype: "float32", shape: ["dim", "states"], layout: "strided" }),
        projection("B"),
        projection("C"),
        perChannel("D_"),
        optional("z_", { ...ROWS, like: "u" }),
        perChannel("delta_bias_"),
        bool("delta_softplus", false),
      ],
      returns: "list",
      rules: [
        between("states", 1, 256),
        [
          "dim to be a multiple of the groups in B",
          ({ dim }, { B }) => B!.length !== 4 || dim! % B![1]! === 0,
        ],
      ],
    },
  },
};
