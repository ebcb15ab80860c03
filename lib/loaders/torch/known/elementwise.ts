import type { Parameter } from "../../../kernel/signature.js";
import {
  bool,
  float,
  FLOATS,
  output,
  tensor,
  type Details,
  type KnownKernel,
  type KnownOp,
} from "./vocabulary.js";

// These kernels divide by the last size and launch a block a row, so an empty tensor must not reach them.
const unary = (dtype: Details["dtype"] = FLOATS): KnownOp => ({
  parameters: [
    output("out", { like: "input", inPlace: "input", empty: "skip" }),
    tensor("input", { dtype, shape: ["...rows", "d"] }),
  ],
});

const gated = (...more: Parameter[]): KnownOp => ({
  parameters: [
    output("out", { dtypeOf: "input", shape: ["...rows", "d"], empty: "skip" }),
    tensor("input", { dtype: FLOATS, shape: ["...rows", "2*d"] }),
    ...more,
  ],
});

export const activation: KnownKernel = {
  ops: {
    silu_and_mul: gated(),
    mul_and_silu: gated(),
    gelu_and_mul: gated(),
    gelu_tanh_and_mul: gated(),
    fatrelu_and_mul: gated(float("threshold", 0)),
    gelu: unary(),
    gelu_fast: unary(),
    gelu_new: unary(),
    gelu_quick: unary(),
    gelu_tanh: unary(),
    silu: unary(),
  },
};

export const relu: KnownKernel = { main: "relu", ops: { relu: unary("float32") } };

// The halves are usually slices of one tensor, and the kernel broadcasts cos and sin over them.
const layout = "strided";
export const rotary: KnownKernel = {
  main: "apply_rotary",
  ops: {
    apply_rotary: {
      parameters: [
        tensor("x1", { layout }),
        tensor("x2", { like: "x1", layout }),
        tensor("cos", { dtypeOf: "x1", layout }),
        tensor("sin", { like: "cos", layout }),
        output("out1", { like: "x1", inPlace: "x1", layout }),
        output("out2", { like: "x1", inPlace: "x2", layout }),
        bool("conj", false),
      ],
    },
  },
};
