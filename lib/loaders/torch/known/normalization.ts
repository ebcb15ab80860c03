import {
  bool,
  float,
  FLOATS,
  generator,
  int,
  optional,
  output,
  tensor,
  type KnownKernel,
} from "./vocabulary.js";

// The kernels load 16 bytes at a time.
const align = 16;
const rows = { dtype: FLOATS, shape: ["rows", "d"], align, empty: "refuse" } as const;
const weights = { dtype: FLOATS, shape: ["d"], align };
const noDropout = [float("dropout_p", 0), float("epsilon", 1e-5)];
const modes = [generator("gen"), bool("residual_in_fp32", false), bool("is_rms_norm", false)];

export const layerNorm: KnownKernel = {
  main: "dropout_add_ln_fwd",
  ops: {
    dropout_add_ln_fwd: {
      parameters: [
        tensor("input", rows),
        tensor("gamma", weights),
        optional("beta", { like: "gamma", align }),
        optional("rowscale", { dtypeOf: "input", shape: ["rows"] }),
        optional("colscale", { like: "gamma", align }),
        optional("x0_subset", { dtype: "int32" }),
        optional("z_subset", { dtype: "int32" }),
        ...noDropout,
        float("rowscale_const", 1),
        int("z_numrows", 0),
        ...modes,
      ],
      returns: "list",
      result: 0,
    },
    dropout_add_ln_parallel_residual_fwd: {
      parameters: [
        tensor("input", rows),
        optional("x1", { like: "input", align }),
        optional("residual", rows),
        tensor("gamma0", weights),
        ...["beta0", "gamma1", "beta1"].map((name) => optional(name, { like: "gamma0", align })),
        ...noDropout,
        ...modes,
      ],
      returns: "list",
    },
  },
};

const normalized = output("out", { like: "input", align, empty: "skip" });
const rmsInput = tensor("input", { dtype: "float32", shape: ["...rows", 1024], align });

export const tinygradRms: KnownKernel = {
  main: "tinygrad_rms_norm_inplace",
  ops: {
    tinygrad_rms_norm: {
      parameters: [
        normalized,
        output("rms_inv", { dtype: "float32", shape: ["...rows"] }),
        rmsInput,
        float("epsilon", 1e-6),
      ],
    },
    tinygrad_rms_norm_inplace: { parameters: [normalized, rmsInput, float("epsilon", 1e-6)] },
  },
};
