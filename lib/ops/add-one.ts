import type { Tensor } from "../runtime/tensor/tensor.js";
import { DTYPES } from "../runtime/tensor/dtype.js";
import type { Builtin } from "../kernel/builtin.js";
import type { Kernel } from "../kernel/kernel.js";
import type { Signatures } from "../kernel/signature.js";

type Run = (x: Tensor, options?: { out?: Tensor }) => Tensor;
export type AddOne = Kernel<{ add_one: { (out: Tensor, x: Tensor): void; run: Run } }, Run>;

// An error suggests converting to the first dtype of a list, so float32 goes first.
const OTHER_DTYPES = [...DTYPES.keys()].filter((name) => name !== "float32" && name !== "bool");

const signatures: Signatures = {
  main: "add_one",
  ops: {
    add_one: {
      parameters: [
        { name: "out", type: "tensor", role: "output", like: "x", inPlace: "x" },
        { name: "x", type: "tensor", dtype: ["float32", ...OTHER_DTYPES] },
      ],
    },
  },
};

export default { signatures, runsOnCpu: true } satisfies Builtin;
