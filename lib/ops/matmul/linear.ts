import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { CPU } from "../../runtime/device/device.js";
import { dtypeInfo } from "../../runtime/tensor/dtype.js";
import { formatShape, Layout, sameShape, type Shape } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { checkTensor, outOf, writeResult } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import { cachePlans } from "../common/plan-cache.js";
import { indexSelect } from "../indexing/indexing.js";
import { packedArguments, packedParameters, QuantizedMatrix } from "../quantized/matrix.js";
import { PRODUCT_DTYPES, STRIDED, type MatmulOptions } from "./matmul.js";
import { requestOf } from "./request.js";
import { multiplyInSlabs, suitsTiledKernel } from "./slabs.js";

/** In the order of `Activation` in cuda/ops/matmul/problem.h, after its `kNone`. */
const ACTIVATIONS = ["relu", "gelu", "geluTanh", "silu", "sigmoid"] as const;
export type Activation = (typeof ACTIVATIONS)[number];

export interface LinearOptions extends MatmulOptions {
  /** `[outputs]`, added to the product. */
  bias?: Tensor;
  /** Applied after the bias; or, with a `gate`, to the gate's product alone. */
  activation?: Activation;
  /** A second weight of the same shape. The result is then `activation(x gateᵀ + gateBias) * (x weightᵀ + bias)`. */
  gate?: Tensor | QuantizedMatrix;
  gateBias?: Tensor;
  /** Added last. It has the result's dtype, and broadcasts to its shape. */
  residual?: Tensor;
}

const OPTIONS = ["bias", "gate", "gateBias", "residual", "activation", "out", "path"];

const OUT_AND_X = [
  { name: "out", ...STRIDED, role: "inout", inPlace: "residual" },
  { name: "x", ...STRIDED, dtype: PRODUCT_DTYPES },
] as const;
const term = (name: string) => ({ name, ...STRIDED, dtypeOf: "x", optional: true });
const RESIDUAL = { ...term("residual"), dtypeOf: "out" };

const launch = builtinOp("linear", [
  ...OUT_AND_X,
  { name: "weight", ...STRIDED, dtypeOf: "x" },
  ...["bias", "gate", "gateBias"].map(term),
  RESIDUAL,
  { name: "activation", type: "int" },
  { name: "request", type: "int" },
]);

/** The CPU's kernels read each weight in its own format. */
const launchMixed = builtinOp(
  "mixed_linear",
  [
    ...OUT_AND_X,
    ...["bias", "gateBias"].map(term),
    RESIDUAL,
    { name: "activation", type: "int" },
    ...packedParameters({ name: "weight", ...STRIDED }),
    ...packedParameters({ name: "gate", ...STRIDED, optional: true }),
  ],
  "linear",
);

/** A GPU's kernel for quantised weights of one format. It returns false if the GPU lacks the dtype. */
const launchTiled = builtinOp(
  "tiled_linear",
  [
    OUT_AND_X[0],
    { ...OUT_AND_X[1], layout: "contiguous", align: 16 },
    ...["bias", "gateBias"].map(term),
    RESIDUAL,
    { name: "activation", type: "int" },
    { name: "weight", type: "tensor" },
    { name: "gate", type: "tensor", optional: true },
    ...["format", "groupSize", "request"].map((name) => ({ name, type: "int" as const })),
  ],
  "linear",
);

/** Gives false if the product is one for `multiplyInSlabs`. */
function multiplyTiled(target: Tensor, x: Tensor, weight: Weight, options: LinearOptions): boolean {
  const { bias = null, gate, gateBias = null, residual = null, path } = options;
  if (!suitsTiledKernel(x, weight, gate, path)) return false;
  const [bytes, format, groupSize] = packedArguments(weight);
  using reordered = weight.order && indexSelect(x, -1, weight.order);
  const terms = [bias, gateBias, residual, codeOf(options.activation)];
  const gateBytes = (gate as QuantizedMatrix | undefined)?.bytes ?? null;
  return !!launchTiled(
    target,
    reordered ?? x,
    ...terms,
    bytes,
    gateBytes,
    format,
    groupSize,
    requestOf(path),
  );
}

type Weight = Tensor | QuantizedMatrix;

/** Whether a weight is one that only `launchMixed` or unpacking can multiply by `x`. */
function isMixed(name: string, weight: Weight, x: Tensor): boolean {
  if (weight instanceof QuantizedMatrix) return true;
  if (!(weight instanceof Tensor))
    throw invalidArgument(`Argument "${name}" of linear`, "a Tensor or a QuantizedMatrix", weight);
  const { dtype } = weight.layout;
  return x.layout.device === CPU && x.dtype === "float32" && dtype.isFloat && dtype.bytes === 2;
}

function checkSameDType(name: string, { layout }: Weight, x: Tensor): void {
  if (layout.dtype === x.layout.dtype) return;
  const message = `Argument "${name}" of linear must be ${x.dtype}, as x is, but is ${layout.dtype.name}.`;
  throw new KernelError("DTYPE_MISMATCH", message);
}

function wrongShape(name: string, needed: string, { shape }: Layout): KernelError {
  const message = `Argument "${name}" of linear must ${needed}, but has shape ${formatShape(shape)}.`;
  return new KernelError("SHAPE_MISMATCH", message);
}

const broadcastsTo = (shape: Shape, target: Shape) =>
  shape.length <= target.length &&
  shape.every((size, dim) => size === 1 || size === target.at(dim - shape.length));

const resultOf = cachePlans(
  (
    widens: boolean,
    x: Layout,
    weight: Layout,
    bias?: Layout,
    gate?: Layout,
    gateBias?: Layout,
    residual?: Layout,
  ) => {
    if (x.shape.length === 0) throw wrongShape("x", "have at least one dimension", x);
    const inputs = x.shape.at(-1)!;
    if (weight.shape.length !== 2 || weight.shape[1] !== inputs)
      throw wrongShape("weight", `have shape [outputs, ${inputs}], as x has ${formatShape(x.shape)}`, weight);
    const outputs = weight.shape.slice(0, 1);
    const expect = (name: string, term: Layout | undefined, shape: Shape) => {
      if (term && !sameShape(term.shape, shape))
        throw wrongShape(name, `have shape ${formatShape(shape)}`, term);
    };
    expect("bias", bias, outputs);
    expect("gate", gate, weight.shape);
    expect("gateBias", gateBias, outputs);
    if (gateBias && !gate)
      throw new KernelError("INVALID_ARGUMENT", "linear was given a gateBias but no gate.");
    const shape = x.shape.slice(0, -1).concat(outputs);
    if (residual && !broadcastsTo(residual.shape, shape))
      throw wrongShape("residual", `broadcast to the result's shape, ${formatShape(shape)}`, residual);
    return Layout.of(x.device, widens ? dtypeInfo("float32") : x.dtype, shape);
  },
);

export function codeOf(activation: Activation | undefined): number {
  if (activation === undefined) return 0;
  const index = ACTIVATIONS.indexOf(activation);
  if (index < 0) throw invalidArgument("activation", `one of ${ACTIVATIONS.join(", ")}`, activation);
  return index + 1;
}

/**
 * `activation(x weightᵀ + bias) + residual`, in float32 and rounded once. `x` is `[..., inputs]`, and `weight` is
 * `[outputs, inputs]`, as checkpoints store it. A weight has the dtype of `x`, or is quantised. On the CPU it may
 * also be float16 or bfloat16 beside float32. The result has the dtype of `x`, unless `out` is float32.
 */
export function linear(x: Tensor, weight: Tensor | QuantizedMatrix, options: LinearOptions = {}): Tensor {
  checkTensor("linear", "x", x);
  const mixedWeight = isMixed("weight", weight, x);
  const out = outOf("linear", options, OPTIONS);
  const { bias, gate, gateBias, residual } = options;
  const mixedGate = gate !== undefined && isMixed("gate", gate, x);
  if (bias !== undefined) checkTensor("linear", "bias", bias);
  if (gateBias !== undefined) checkTensor("linear", "gateBias", gateBias);
  if (residual !== undefined) checkTensor("linear", "residual", residual);
  const activation = codeOf(options.activation);
  const request = requestOf(options.path);
  const result = resultOf(
    out?.dtype === "float32",
    x.layout,
    weight.layout,
    bias?.layout,
    gate?.layout,
    gateBias?.layout,
    residual?.layout,
  );
  return writeResult("linear", result, out, (target) => {
    if (!mixedWeight && !mixedGate) {
      return launch(
        target,
        x,
        weight as Tensor,
        bias ?? null,
        (gate as Tensor) ?? null,
        gateBias ?? null,
        residual ?? null,
        activation,
        request,
      );
    }
    if (!mixedWeight) checkSameDType("weight", weight, x);
    if (gate && !mixedGate) checkSameDType("gate", gate, x);
    if (result.device !== CPU)
      return multiplyTiled(target, x, weight, options) || multiplyInSlabs(linear, target, x, weight, options);
    return launchMixed(
      target,
      x,
      bias ?? null,
      gateBias ?? null,
      residual ?? null,
      activation,
      ...packedArguments(weight),
      ...packedArguments(gate),
    );
  });
}
