/** The functions of `binding/abi/builtin/attention.cc`. They cover dtypes, devices and layouts; `shapes.ts` does the rest. */
import type { Parameter, Signatures } from "../../kernel/signature.js";

const operand = { type: "tensor", layout: "rows", align: 16 } as const;
const indices = { type: "tensor", dtype: "int32", optional: true } as const;
const scalars = (type: Parameter["type"], ...names: string[]) => names.map((name) => ({ name, type }));

export const signatures: Signatures = {
  ops: {
    attention: {
      parameters: [
        { name: "out", ...operand, role: "output", like: "q", inPlace: "q" },
        { name: "logSumExp", type: "tensor", role: "output", dtype: "float32", optional: true },
        { name: "q", ...operand, dtype: ["float16", "bfloat16", "float32"] },
        { name: "k", ...operand, dtypeOf: "q" },
        { name: "v", ...operand, like: "k" },
        { name: "qOffsets", ...indices },
        { name: "kvOffsets", ...indices },
        { name: "kvLengths", ...indices },
        { name: "pageTable", ...indices, layout: "rows" },
        { name: "blockMask", type: "tensor", dtype: ["bool", "uint8"], layout: "rows", optional: true },
        { name: "bias", type: "tensor", dtypeOf: "q", dtype: "float32", layout: "strided", optional: true },
        { name: "mask", type: "tensor", dtype: ["bool", "uint8"], layout: "strided", optional: true },
        ...scalars("int", "blockSize"),
        ...scalars("float", "scale", "softCap"),
        ...scalars("int", "windowLeft", "windowRight"),
        ...scalars("bool", "portable", "clearsOut", "clearsLogSumExp"),
        { name: "scratch", type: "tensor", role: "inout", dtype: "uint8", optional: true },
      ],
    },
    select_blocks: {
      parameters: [
        { name: "out", type: "tensor", role: "output", dtype: "bool", like: "scores" },
        { name: "scores", type: "tensor", dtype: "float32" },
        ...scalars("int", "blockSize", "qLength", "kvLength"),
        ...scalars("bool", "causal"),
        ...scalars("int", "sink", "local", "top"),
        ...scalars("float", "threshold"),
      ],
    },
  },
};
