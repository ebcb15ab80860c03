/** The recurrence of DeltaNet layers, which cuda/ops/delta_rule describes. */
import type { Parameter } from "../../kernel/signature.js";
import { builtinOp } from "../common/builtin-op.js";

const floats = (name: string, ...shape: string[]): Parameter => ({
  name,
  type: "tensor",
  dtype: "float32",
  shape,
});

/** It is not public, because the kernel trusts `offsets` and `slots` to be in range, and the slots to differ. */
export const deltaRule = builtinOp("delta_rule", [
  { ...floats("out", "tokens", "valueHeads", "valueSize"), role: "output" },
  { ...floats("states", "states", "valueHeads", "keySize", "valueSize"), role: "inout" },
  floats("queries", "tokens", "keyHeads", "keySize"),
  floats("keys", "tokens", "keyHeads", "keySize"),
  floats("values", "tokens", "valueHeads", "valueSize"),
  floats("decays", "tokens", "valueHeads"),
  floats("betas", "tokens", "valueHeads"),
  { name: "offsets", type: "tensor", dtype: "int32" },
  { name: "slots", type: "tensor", dtype: "int32", shape: ["sequences"] },
]);
