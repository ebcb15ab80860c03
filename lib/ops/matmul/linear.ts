import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { formatShape, Layout, sameShape, type Shape } from "../../runtime/tensor/layout.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { checkTensor, outOf, writeResult } from "../common/arguments.js";
import { builtinOp } from "../common/builtin-op.js";
import { cachePlans } from "../common/plan-cache.js";
import { PRODUCT_DTYPES, STRIDED, type MatmulOptions } from "./matmul.js";
import { requestOf } from "./request.js";

/** In the order of `Activation` in cuda/ops/matmul/problem.h, after its `kNone`. */
const ACTIVATIONS = ["relu", "gelu", "geluTanh", "silu", "sigmoid"] as const;
export type Activation = (typeof ACTIVATIONS)[number];

export interface LinearOptions extends MatmulOptions {
  /** `[outputs]`, added to the product. */
  bias?: Tensor;
  /** Applied after the bias; or, with a `gate`, to the gate's product alone. */
  activation?: Activation;
  /** A second weight of the same shape. The result is then `activation(x gateᵀ + gateBias) * (x weightᵀ + bias)`. */
  gate?: Tensor;
  gateBias?: Tensor;
  /** Added last. It broadcasts to the result's shape. */
  residual?: Tensor;
}

const TERMS = ["bias", "gate", "gateBias", "residual"] as const;
const OPTIONS = [...TERMS, "activation", "out", "path"];

const launch = builtinOp("linear", [
  { name: "out", ...STRIDED, role: "inout", dtypeOf: "x", inPlace: "residual" },
  { name: "x", ...STRIDED, dtype: PRODUCT_DTYPES },
  { name: "weight", ...STRIDED, dtypeOf: "x" },
  ...TERMS.map((name) => ({ name, ...STRIDED, dtypeOf: "x", optional: true })),
  { name: "activation", type: "int" },
  { name: "request", type: "int" },
]);

function wrongShape(name: string, needed: string, { shape }: Layout): KernelError {
  const message = `Argument "${name}" of linear must ${needed}, but has shape ${formatShape(shape)}.`;
  return new KernelError("SHAPE_MISMATCH", message);
}

const broadcastsTo = (shape: Shape, target: Shape) =>
  shape.length <= target.length &&
  shape.every((size, dim) => size === 1 || size === target.at(dim - shape.length));

const resultOf = cachePlans(
  (x: Layout, weight: Layout, bias?: Layout, gate?: Layout, gateBias?: Layout, residual?: Layout) => {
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
    return Layout.of(x.device, x.dtype, shape);
  },
);

function codeOf(activation: Activation | undefined): number {
  if (activation === undefined) return 0;
  const index = ACTIVATIONS.indexOf(activation);
  if (index < 0) throw invalidArgument("activation", `one of ${ACTIVATIONS.join(", ")}`, activation);
  return index + 1;
}

/**
 * `activation(x weightᵀ + bias) + residual`, in float32 and rounded once. `x` is `[..., inputs]`, and `weight` is
 * `[outputs, inputs]`, as checkpoints store it.
 */
export function linear(x: Tensor, weight: Tensor, options: LinearOptions = {}): Tensor {
  checkTensor("linear", "x", x);
  checkTensor("linear", "weight", weight);
  const out = outOf("linear", options, OPTIONS);
  const { bias, gate, gateBias, residual } = options;
  if (bias !== undefined) checkTensor("linear", "bias", bias);
  if (gate !== undefined) checkTensor("linear", "gate", gate);
  if (gateBias !== undefined) checkTensor("linear", "gateBias", gateBias);
  if (residual !== undefined) checkTensor("linear", "residual", residual);
  const activation = codeOf(options.activation);
  const request = requestOf(options.path);
  const result = resultOf(
    x.layout,
    weight.layout,
    bias?.layout,
    gate?.layout,
    gateBias?.layout,
    residual?.layout,
  );
  return writeResult("linear", result, out, (target) =>
    launch(
      target,
      x,
      weight,
      bias ?? null,
      gate ?? null,
      gateBias ?? null,
      residual ?? null,
      activation,
      request,
    ),
  );
}
