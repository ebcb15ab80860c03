/** RWKV-4's WKV recurrence. Its ops declare no names and check no shapes, and some in its Python comments are wrong. */
import type { Parameter, SizeRule } from "../../../kernel/signature.js";
import type { DType } from "../../../runtime/tensor/dtype.js";
import { between, fitsInt32, output, tensor, type KnownKernel, type KnownOp } from "./vocabulary.js";

const rules: SizeRule[] = [
  // A block has 32 threads, or one for each channel if that is fewer. The kernel asserts that none is left over.
  [
    "batch * channels to be a multiple of 32, or at most 32 channels",
    ({ batch, channels }) => channels! <= 32 || (batch! * channels!) % 32 === 0,
  ],
  fitsInt32("k"),
];

function opsFor(dtype: DType, suffix: string): Record<string, KnownOp> {
  const inputs: Parameter[] = [
    tensor("w", { dtype: "float32", shape: ["channels"] }),
    tensor("u", { dtype, shape: ["channels"] }),
    tensor("k", { dtype, shape: ["batch", "length", "channels"] }),
    tensor("v", { like: "k" }),
  ];
  const y = output("y", { like: "k", empty: "skip" });
  // For each channel: the numerator, the denominator, and the exponent that both are scaled by.
  const state = tensor("s", { role: "inout", dtype: "float32", shape: ["batch", "channels", 3] });
  return {
    [`forward${suffix}`]: { parameters: [...inputs, y], rules },
    [`forward_with_state${suffix}`]: { parameters: [...inputs, y, state], rules },
    [`backward${suffix}`]: {
      parameters: [
        ...inputs,
        tensor("y", { like: "k", empty: "refuse" }),
        tensor("gy", { like: "k" }),
        ...["gw", "gu"].map((name) => output(name, { dtype, shape: ["batch", "channels"] })),
        ...["gk", "gv"].map((name) => output(name, { like: "k" })),
      ],
      // Each thread keeps the whole sequence in an array of this size.
      rules: [...rules, between("length", 1, 1024)],
    },
  };
}

export const rwkv: KnownKernel = {
  main: "forward",
  ops: { ...opsFor("float32", ""), ...opsFor("bfloat16", "_bf16") },
};
