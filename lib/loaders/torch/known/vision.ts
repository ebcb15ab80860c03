import { between, bool, fitsInt32, float, FLOATS, int, tensor, type KnownKernel } from "./vocabulary.js";

export const cvUtils: KnownKernel = {
  main: "generic_nms",
  ops: {
    cc_2d: {
      parameters: [
        tensor("inputs", { dtype: "uint8", shape: ["images", 1, "2*half_height", "2*half_width"] }),
        bool("get_counts", false),
      ],
      returns: "list",
      rules: [fitsInt32("inputs")],
    },
    generic_nms: {
      parameters: [
        // Four corners for each box, or with `use_iou_matrix` its overlap with each box. The kernel checks which.
        tensor("dets", { dtype: ["float32", "float16", "float64"], shape: ["boxes", "*"] }),
        tensor("scores", { shape: ["boxes"] }),
        float("iou_threshold"),
        bool("use_iou_matrix", false),
      ],
      returns: 1,
      rules: [fitsInt32("dets")],
    },
  },
};

const SAMPLES = ["batch", "queries", "heads", "levels", "points"];
const sampling = [
  tensor("value", {
    dtype: [...FLOATS, "float64"],
    shape: ["batch", "pixels", "heads", "d"],
    empty: "refuse",
  }),
  tensor("spatial_shapes", { dtype: "int64", shape: ["levels", 2] }),
  tensor("level_start_index", { dtype: "int64", shape: ["levels"] }),
  tensor("sampling_loc", { dtypeOf: "value", shape: [...SAMPLES, 2], empty: "refuse" }),
  tensor("attn_weight", { dtypeOf: "value", shape: SAMPLES }),
];
/** How many images go into one launch. The host code divides by it. */
const step = int("im2col_step", { size: "batch" });
const rules = [between("im2col_step", 1), fitsInt32("value"), fitsInt32("sampling_loc")];

export const deformableDetr: KnownKernel = {
  main: "ms_deform_attn_forward",
  ops: {
    ms_deform_attn_forward: { parameters: [...sampling, step], returns: 1, rules },
    ms_deform_attn_backward: {
      parameters: [
        ...sampling,
        tensor("grad_output", { dtypeOf: "value", shape: ["batch", "queries", "heads*d"] }),
        step,
      ],
      returns: "list",
      rules,
    },
  },
};
