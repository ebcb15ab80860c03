/** The routing steps of two mixture-of-experts kernels. Their expert layers are written in Triton. */
import type { Composite } from "../../../kernel/library.js";
import type { Parameter } from "../../../kernel/signature.js";
import { div } from "../../../ops/elementwise/functions.js";
import { sum } from "../../../ops/reduce/reduce.js";
import { Tensor } from "../../../runtime/tensor/tensor.js";
import { activation } from "./elementwise.js";
import {
  between,
  bool,
  FLOATS,
  int,
  optional,
  output,
  tensor,
  tensors,
  type Details,
  type KnownKernel,
  type KnownOp,
} from "./vocabulary.js";

const align = 16;
const toFloat8 = (...scales: Parameter[]): KnownOp => ({
  parameters: [
    output("result", { dtype: "float8_e4m3fn", like: "input", align, empty: "skip" }),
    tensor("input", { dtype: FLOATS, shape: ["...rows", "d"], align }),
    ...scales,
  ],
});
const ONE_FLOAT: Details = { dtype: "float32", empty: "refuse" };

const fusedTopk: Composite = {
  parameters: [tensor("gating_output"), int("topk"), bool("renormalize", false)],
  returns: tensors(2),
  body(
    { gating_output, topk, renormalize }: { gating_output: Tensor; topk: number; renormalize: boolean },
    op,
  ) {
    const topk_weights = Tensor.empty([gating_output.shape[0] ?? 0, Number(topk)], {
      device: gating_output.device,
    });
    const results = op("topk_softmax").run(gating_output.to("float32"), { topk_weights });
    const [weights, experts] = results as unknown as [Tensor, Tensor];
    return [renormalize ? div(weights, sum(weights, -1, { keepDim: true })) : weights, experts];
  },
};

export const vllmMoe: KnownKernel = {
  main: "fused_topk",
  composites: { fused_topk: fusedTopk },
  ops: {
    silu_and_mul: activation.ops.silu_and_mul!,
    topk_softmax: {
      parameters: [
        output("topk_weights", { dtype: "float32", shape: ["tokens", "topk"], empty: "skip" }),
        output("topk_indices", { dtype: "int32", shape: ["tokens", "topk"] }),
        tensor("token_expert_indices", { role: "scratch", dtype: "int32", shape: ["tokens", "topk"] }),
        tensor("gating_output", { dtype: "float32", shape: ["tokens", "experts"], align }),
      ],
      rules: [["topk to be at most experts", ({ topk, experts }) => topk! <= experts!]],
    },
    moe_sum: {
      // The schema marks the input as the one that is written.
      parameters: [
        tensor("input", { dtype: FLOATS, shape: ["tokens", "topk", "d"] }),
        output("output", { dtypeOf: "input", shape: ["tokens", "d"], empty: "skip" }),
      ],
    },
    static_scaled_fp8_quant: toFloat8(tensor("scale", ONE_FLOAT)),
    // The kernel finds the scale by an atomic maximum with what is there.
    dynamic_scaled_fp8_quant: toFloat8(output("scale", { dtype: "float32", shape: [1], zeroed: true })),
    dynamic_per_token_scaled_fp8_quant: toFloat8(
      output("scale", { dtype: "float32", shape: ["...rows", 1] }),
      optional("scale_ub", ONE_FLOAT),
    ),
  },
};

const INTEGERS = ["int16", "int32", "int64"] as const;
const cumulativeSum: KnownOp = {
  parameters: [
    tensor("x", { dtype: INTEGERS, shape: ["rows", "columns"] }),
    int("dim", 1),
    output("out", { like: "x", inPlace: "x" }),
  ],
  returns: 1,
};

export const megablocks: KnownKernel = {
  ops: {
    sort: {
      parameters: [
        tensor("x", { dtype: INTEGERS, shape: ["count"] }),
        int("end_bit"),
        ...["x_out", "iota_out"].map((name) => output(name, { like: "x" })),
      ],
      returns: 1,
      rules: [between("end_bit", 0, 64)],
    },
    histogram: {
      parameters: [tensor("x", { dtype: INTEGERS }), int("num_bins")],
      returns: 1,
      rules: [between("num_bins", 0)],
    },
    exclusive_cumsum: cumulativeSum,
    inclusive_cumsum: cumulativeSum,
  },
};
