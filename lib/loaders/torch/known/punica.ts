/** Punica's batched LoRA: each run of rows, or each row, is multiplied by its own adapter's weights. */
import { invalidArgument } from "../../../base/arguments.js";
import type { Composite } from "../../../kernel/library.js";
import { planTensors } from "../../../kernel/plan.js";
import type { ShapePattern } from "../../../kernel/shape-pattern.js";
import { claim, isAligned } from "../../../runtime/tensor/internals.js";
import { Tensor } from "../../../runtime/tensor/tensor.js";
import {
  between,
  float,
  HALVES,
  int,
  multipleOf,
  tensor,
  tensors,
  type KnownKernel,
  type KnownOp,
} from "./vocabulary.js";

const align = 16;
/** Every op adds its product to `y`. `w_ptr` holds the address of each adapter's weights. */
const operands = [
  tensor("y", { role: "inout", dtypeOf: "x", shape: ["rows", "out_features"], align, empty: "skip" }),
  tensor("x", { dtype: HALVES, shape: ["rows", "in_features"], align }),
  tensor("w_ptr", { dtype: ["int64", "uint64"], shape: ["adapters"], empty: "skip" }),
];

const segmented = (scratchBytes: number | string): KnownOp => ({
  parameters: [
    ...operands,
    ...["s_start", "s_end"].map((name) => tensor(name, { dtype: "int32", shape: ["adapters"] })),
    tensor("tmp", { role: "scratch", dtype: "uint8", shape: [scratchBytes], align }),
    int("layer_idx", 0),
  ],
  rules: [
    between("in_features", 1),
    multipleOf("in_features", 8),
    multipleOf("out_features", 8),
    between("layer_idx", 0),
  ],
});

/** The `w_ptr` for a list of weights. The kernel sees only their addresses, so their shapes are checked here. */
function addressesOf(name: string, list: unknown, x: Tensor, layer: number, matrix: ShapePattern): Tensor {
  if (!Array.isArray(list)) throw invalidArgument(`Argument "${name}"`, "an array of tensors", list);
  const addresses = list.map((weights: Tensor, index) => {
    const parameter = tensor(`${name}[${index}]`, { dtype: x.dtype, shape: ["layers", ...matrix] });
    planTensors("the LoRA product", [parameter], [weights], x.layout.device, [
      [`layers to be more than layer_idx, which is ${layer}`, ({ layers }) => layers! > layer],
    ]);
    const usable = weights.isContiguous && isAligned(weights, align) ? weights : weights.clone();
    claim(usable, false);
    return BigInt(usable.address);
  });
  return Tensor.from(BigInt64Array.from(addresses), { device: x.device });
}

interface SegmentArguments
  extends Record<"y" | "x" | "s_start" | "s_end", Tensor>, Record<"wa" | "wb", unknown> {
  layer_idx: number;
  lora_rank: number;
}

const addLoraBySegment: Composite = {
  parameters: [
    ...["y", "x"].map((name) => tensor(name)),
    ...["wa", "wb"].map((name) => tensor(name, { list: true })),
    ...["s_start", "s_end"].map((name) => tensor(name)),
    int("layer_idx"),
    int("lora_rank"),
  ],
  returns: tensors(1),
  body({ y, x, wa, wb, s_start, s_end, layer_idx, lora_rank }: SegmentArguments, op) {
    const [rows = 0, inFeatures = 0] = x.shape;
    const rank = Number(lora_rank);
    // These ranks have a kernel of their own for the first product, which wants its weights transposed.
    const shrinks = rank >= 16 && rank <= 128;
    const down = addressesOf("wa", wa, x, layer_idx, shrinks ? [rank, inFeatures] : [inFeatures, rank]);
    const up = addressesOf("wb", wb, x, layer_idx, [rank, y.shape[1] ?? 0]);
    const reduced = Tensor.zeros([rows, rank], { dtype: x.dtype, device: x.device });
    op(shrinks ? "sgmv_shrink" : "sgmv_cutlass").run(reduced, x, down, s_start, s_end, layer_idx);
    op("sgmv_cutlass").run(y, reduced, up, s_start, s_end, layer_idx);
    return y;
  },
};

interface RowArguments extends Record<"y" | "x" | "indices", Tensor> {
  weights: unknown;
  layer_idx: number;
}

const addProductByRow: Composite = {
  parameters: [
    tensor("y"),
    tensor("x"),
    tensor("weights", { list: true }),
    tensor("indices"),
    int("layer_idx"),
  ],
  returns: tensors(1),
  body({ y, x, weights, indices, layer_idx }: RowArguments, op) {
    const addresses = addressesOf("weights", weights, x, layer_idx, [y.shape[1] ?? 0, x.shape[1] ?? 0]);
    op("dispatch_bgmv").run(y, x, addresses, indices, layer_idx);
    return y;
  },
};

export const punicaSgmv: KnownKernel = {
  main: "add_lora_sgmv_cutlass",
  composites: {
    add_lora_sgmv_cutlass: addLoraBySegment,
    add_lora_a_bgmv: addProductByRow,
    add_lora_b_bgmv: addProductByRow,
  },
  ops: {
    sgmv_shrink: segmented(8 * 2 ** 20),
    // For each adapter: three pointers, three strides and three 32-bit sizes.
    sgmv_cutlass: segmented("60*adapters"),
    dispatch_bgmv: {
      parameters: [
        ...operands,
        tensor("indices", { dtype: "int64", shape: ["rows"] }),
        int("layer_indices", 0, { alias: "layer_idx" }),
        float("scale", 1),
      ],
      rules: [
        between("layer_indices", 0),
        // The kernel that shrinks a row loads its first tile whole: 1024 elements, or fewer for other row lengths.
        [
          "in_features not to be 256, 512 or 768 when out_features is smaller",
          ({ in_features: from, out_features: to }) => from! < to! || ![256, 512, 768].includes(from!),
        ],
      ],
    },
  },
};
