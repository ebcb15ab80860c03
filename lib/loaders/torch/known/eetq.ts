/** EETQ's product of float16 activations and int8 weights, which `quant_weights` interleaves in tiles of 64. */
import { bool, dtype, int, multipleOf, output, tensor, type KnownKernel } from "./vocabulary.js";

const align = 16;
const tiles = [multipleOf("k", 64), multipleOf("n", 64)];
const operands = (...rows: string[]) => [
  tensor("input", { dtype: "float16", shape: [...rows, "k"], align, empty: "refuse" }),
  tensor("weight", { dtype: ["int8", "uint8"], shape: ["k", "n"], align, empty: "refuse" }),
  tensor("scale", { dtype: "float16", shape: ["n"], align }),
];

export const eetq: KnownKernel = {
  main: "w8_a16_gemm",
  ops: {
    w8_a16_gemm: {
      parameters: operands("...rows"),
      returns: 1,
      rules: [
        ...tiles,
        ["input to have 2 or 3 dimensions", (_, { input }) => [2, 3].includes(input!.length)],
      ],
    },
    w8_a16_gemm_: {
      parameters: [
        ...operands("m"),
        output("output", { dtype: "float16", shape: ["m", "n"], align }),
        ...["m", "n", "k"].map((size) => int(size, { size })),
      ],
      returns: 1,
      rules: tiles,
    },
    quant_weights: {
      parameters: [
        // The op also takes a stack of matrices, but then quantises only the first.
        tensor("origin_weight", { dtype: ["float16", "float32"], shape: ["k", "n"], empty: "refuse" }),
        dtype("quant_type", "int8"),
        bool("return_unprocessed_quantized_tensor", false),
      ],
      returns: "list",
      rules: tiles,
    },
  },
};
