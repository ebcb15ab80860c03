/** NVFP4 products for Blackwell: two 4-bit floats to a byte, a float8 scale for each 16, and one scale overall. */
import type { Composite } from "../../../kernel/library.js";
import type { Parameter } from "../../../kernel/signature.js";
import { abs, clamp, div, mul } from "../../../ops/elementwise/functions.js";
import { max } from "../../../ops/reduce/reduce.js";
import type { Tensor } from "../../../runtime/tensor/tensor.js";
import {
  bool,
  HALVES,
  multipleOf,
  optional,
  tensor,
  tensors,
  type Details,
  type KnownKernel,
  type KnownOp,
} from "./vocabulary.js";

const MATRIX: Details = { align: 32, empty: "refuse" };
const factor = (name: string) => tensor(name, { dtype: "float32", empty: "refuse" });
const packed = (name: string, rows: string) =>
  tensor(name, { ...MATRIX, dtype: "uint8", shape: [rows, "8*groups"] });
const activations = (name: string) =>
  tensor(name, { dtype: "bfloat16", shape: ["m", "16*groups"], empty: "refuse" });

const gemv = (...gate: Parameter[]): KnownOp => ({
  parameters: [
    activations("a"),
    ...gate,
    packed("b", "n"),
    tensor("b_sf", { ...MATRIX, dtype: "uint8", shape: ["n", "groups"] }),
    factor("alpha"),
  ],
  returns: 1,
});

/** The factor that takes the largest magnitude to the largest float8 scale (448) times the largest 4-bit float (6). */
const globalScaleOf = (x: Tensor) => div(448 * 6, clamp(max(abs(x)).to("float32"), 1e-12)).reshape([1]);
type Pair = [values: Tensor, scales: Tensor];

const pack: Composite = {
  parameters: [tensor("w")],
  returns: tensors(4),
  body({ w }: { w: Tensor }, op) {
    const weights = w.to("bfloat16");
    const globalScale = globalScaleOf(weights);
    const quantise = (swizzled: boolean) =>
      op("scaled_fp4_quant").run(weights, globalScale, swizzled) as unknown as Pair;
    return [...quantise(true), globalScale, quantise(false)[1]];
  },
};

interface GemmArguments extends Record<"x" | "qweight" | "sf" | "global_scale", Tensor> {
  sf_rowmajor: Tensor | null;
}

const gemm: Composite = {
  parameters: [
    ...["x", "qweight", "sf", "global_scale"].map((name) => tensor(name)),
    optional("sf_rowmajor"),
  ],
  returns: tensors(1),
  body({ x, qweight, sf, global_scale, sf_rowmajor }: GemmArguments, op) {
    const rows = x.reshape([-1, x.shape.at(-1) ?? 1]);
    const a = rows.to("bfloat16");
    const shape = [...x.shape.slice(0, -1), -1];
    // The GEMV leaves the activations unquantised, but reads the weights again for each row.
    if (sf_rowmajor && rows.shape[0]! <= 2)
      return op("nvfp4_gemv").run(a, qweight, sf_rowmajor, div(1, global_scale)).reshape(shape);
    const scale = globalScaleOf(rows);
    const [values, scales] = op("scaled_fp4_quant").run(a, scale) as unknown as Pair;
    const bytes = [scales, sf].map((each) => each.bitcast("float8_e4m3fn"));
    return op("cutlass_scaled_fp4_mm")
      .run(values, qweight, ...bytes, div(1, mul(scale, global_scale)))
      .reshape(shape);
  },
};

export const nvfp4Gemm: KnownKernel = {
  main: "gemm",
  composites: { pack, gemm },
  ops: {
    scaled_fp4_quant: {
      parameters: [
        tensor("input", { ...MATRIX, dtype: HALVES, shape: ["m", "k"] }),
        factor("input_global_scale"),
        bool("is_sf_swizzled_layout", true),
      ],
      returns: 2,
      rules: [multipleOf("k", 16)],
    },
    cutlass_scaled_fp4_mm: {
      parameters: [
        packed("a", "m"),
        packed("b", "n"),
        // The op checks the padded sizes of these.
        ...["a_sf", "b_sf"].map((name) =>
          tensor(name, { ...MATRIX, dtype: "float8_e4m3fn", shape: ["*", "*"] }),
        ),
        factor("alpha"),
      ],
      returns: 1,
    },
    nvfp4_gemv: gemv(),
    nvfp4_gemv_swiglu: gemv(),
    nvfp4_gemv_gated: gemv(activations("g")),
  },
};
