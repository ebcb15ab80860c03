/** A Gated DeltaNet layer between its projections, which cuda/ops/delta_rule/delta_rule.h describes. */
import type { Parameter } from "../../kernel/signature.js";
import { builtinOp } from "../common/builtin-op.js";

const rows = (name: string, columns: string): Parameter => ({
  name,
  type: "tensor",
  dtypeOf: "input",
  shape: ["tokens", columns],
  layout: "rows",
});
const floats = (name: string, ...shape: (string | number)[]): Parameter => ({
  name,
  type: "tensor",
  dtype: "float32",
  shape,
});
const indices = (name: string, size: string): Parameter => ({
  name,
  type: "tensor",
  dtype: "int32",
  shape: [size],
});

/**
 * It is not public, because the kernels trust the sizes to agree, `offsets` and `slots` to be in range, and the slots
 * to differ. The activations are float32 on the CPU, and have 16 bits on a GPU.
 */
export const deltaRule = builtinOp("delta_rule", [
  { ...rows("out", "valueHeads*valueSize"), role: "output" },
  { name: "memory", type: "tensor", role: "inout", dtype: "float32", shape: ["*", "*"] },
  { ...rows("input", "channels"), dtypeOf: undefined, dtype: ["float16", "bfloat16", "float32"] },
  rows("gate", "valueHeads*valueSize"),
  rows("beta", "valueHeads"),
  rows("step", "valueHeads"),
  floats("filters", "channels", 1, "taps"),
  floats("stepBias", "valueHeads"),
  floats("logRate", "valueHeads"),
  floats("norm", "valueSize"),
  indices("offsets", "*"),
  indices("lengths", "sequences"),
  indices("slots", "sequences"),
  { name: "keyHeads", type: "int" },
  { name: "keySize", type: "int" },
  { name: "epsilon", type: "float" },
  { name: "longest", type: "int" },
]);
