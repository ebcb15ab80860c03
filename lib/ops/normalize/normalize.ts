/** Softmax and norms: ops that rescale a tensor along one dimension. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { dtypeInfo, type DType } from "../../runtime/tensor/dtype.js";
import { formatShape, sameShape, type Layout } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { checkTensor, outOf, writeResult, type OutOption } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import { DIM, FLOAT_DTYPES, tensorParameter } from "../common/lines.js";
import { cachePlans } from "../common/plan-cache.js";
import { resolveDim } from "../common/shapes.js";

export interface RmsNormOptions extends OutOption {
  /** Multiplies the result: a vector with the dtype of `x` and the size of `dim`. */
  weight?: Tensor;
  /** Added to the mean square. By default 1e-5 for `layerNorm`, and the machine epsilon for `rmsNorm`. */
  eps?: number;
  /** By default the last. */
  dim?: number;
}

export interface LayerNormOptions extends RmsNormOptions {
  /** Added to the result: a vector like `weight`. */
  bias?: Tensor;
}

export interface NormalizeOptions extends OutOption {
  /** Which norm: by default 2, the Euclidean one. */
  p?: 1 | 2;
  /** By default 1, as in PyTorch. */
  dim?: number;
  /** The least norm to divide by: by default 1e-12. */
  eps?: number;
}

/** `Method` in cuda/ops/normalize/normalize.h. */
const METHOD = { softmax: 0, logSoftmax: 1, layerNorm: 2, rmsNorm: 3, l1: 4, l2: 5 };

const PARAMETERS = [
  tensorParameter("out", { role: "output", inPlace: "x" }),
  tensorParameter("x", { dtype: FLOAT_DTYPES }),
  DIM,
  { name: "method", type: "int" },
  { name: "weight", type: "tensor", dtypeOf: "x", optional: true },
  { name: "bias", type: "tensor", dtypeOf: "x", optional: true },
  { name: "eps", type: "float" },
] as const;

/** An RMS norm may mix these among `x`, its weight and `out`, since it computes all of them in float32. */
const MIXABLE: readonly DType[] = ["float32", "float16", "bfloat16"];

type Rescale = <D extends DType>(
  x: Tensor<D>,
  dim: unknown,
  method: number,
  eps: number,
  options?: LayerNormOptions,
) => Tensor<D>;

function rescaling(op: string, knownOptions: string[], mixes = false): Rescale {
  const parameters = PARAMETERS.map((it) => (mixes && it.name === "weight" ? { ...it, dtype: MIXABLE } : it));
  const launch = builtinOp("normalize", parameters, op);
  const resultOf = cachePlans((x: Layout, dim: number, weight?: Layout, bias?: Layout, outType?: DType) => {
    const wanted = [x.shape[dim] ?? 1];
    for (const [name, vector] of Object.entries({ weight, bias })) {
      if (!vector || sameShape(vector.shape, wanted)) continue;
      throw new KernelError(
        "SHAPE_MISMATCH",
        `Argument "${name}" of ${op} must have shape ${formatShape(wanted)} to fit dimension ${dim} of ` +
          `${formatShape(x.shape)}, but has ${formatShape(vector.shape)}.`,
      );
    }
    return mixes && outType && MIXABLE.includes(outType) ? x.packed(dtypeInfo(outType)) : x.packed();
  });
  return (x, dim, method, eps, options) => {
    checkTensor(op, "x", x);
    const out = outOf(op, options, knownOptions);
    const along = resolveDim(op, dim, x.shape.length);
    const weight = options?.weight;
    const bias = options?.bias;
    return writeResult(
      op,
      resultOf(x.layout, along, weight?.layout, bias?.layout, out?.dtype),
      out,
      (target) => launch(target, x, along, method, weight, bias, eps),
    );
  };
}

const runSoftmax = rescaling("softmax", ["out"]);
const runLogSoftmax = rescaling("logSoftmax", ["out"]);
const runLayerNorm = rescaling("layerNorm", ["weight", "bias", "eps", "dim", "out"]);
const runRmsNorm = rescaling("rmsNorm", ["weight", "eps", "dim", "out"]);
const runMixedRmsNorm = rescaling("rmsNorm", ["weight", "eps", "dim", "out"], true);
const runNormalize = rescaling("normalize", ["p", "eps", "dim", "out"]);

/** `exp(x) / sum(exp(x))` along `dim`. */
export function softmax<D extends DType>(x: Tensor<D>, dim: number, options?: OutOption): Tensor<D> {
  return runSoftmax(x, dim, METHOD.softmax, 0, options);
}

/** `x - log(sum(exp(x)))` along `dim`. */
export function logSoftmax<D extends DType>(x: Tensor<D>, dim: number, options?: OutOption): Tensor<D> {
  return runLogSoftmax(x, dim, METHOD.logSoftmax, 0, options);
}

/** `(x - mean) / sqrt(variance + eps) * weight + bias`, along one dimension. */
export function layerNorm<D extends DType>(x: Tensor<D>, options?: LayerNormOptions): Tensor<D> {
  return runLayerNorm(x, options?.dim ?? -1, METHOD.layerNorm, options?.eps ?? 1e-5, options);
}

/**
 * `x / sqrt(mean(x * x) + eps) * weight`, along one dimension. `x`, `weight` and `out` may be any mix of float32,
 * float16 and bfloat16.
 */
export function rmsNorm<D extends DType>(x: Tensor<D>, options?: RmsNormOptions): Tensor<D> {
  checkTensor("rmsNorm", "x", x);
  const isDouble = x.layout.dtype.bytes === 8;
  const eps = options?.eps ?? (isDouble ? Number.EPSILON : 2 ** -23);
  return (isDouble ? runRmsNorm : runMixedRmsNorm)(x, options?.dim ?? -1, METHOD.rmsNorm, eps, options);
}

/** `x / max(norm(x), eps)`: vectors of length 1 along one dimension. */
export function normalize<D extends DType>(x: Tensor<D>, options?: NormalizeOptions): Tensor<D> {
  const p: unknown = options?.p ?? 2;
  if (p !== 1 && p !== 2) throw invalidArgument('Option "p" of normalize', "1 or 2", p);
  return runNormalize(x, options?.dim ?? 1, p === 1 ? METHOD.l1 : METHOD.l2, options?.eps ?? 1e-12, options);
}
