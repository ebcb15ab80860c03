/**
 * `linear` on quantised weights on a GPU, where the fused kernel does not serve: a slab of rows at a time is unpacked,
 * and multiplied as plain floats.
 */
import { overlaps } from "../../runtime/tensor/internals.js";
import { scope } from "../../runtime/tensor/scope.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { dequantize } from "../quantized/dequantize.js";
import { QuantizedMatrix } from "../quantized/matrix.js";
import type { linear, LinearOptions } from "./linear.js";
import { CONSTANT_WEIGHTS } from "./request.js";

const SLAB_BYTES = 32 * 2 ** 20;
/** A slab has a multiple of this many rows, so that the slices of the result stay aligned. */
const ROW_STEP = 64;

/** Whether both are quantised in the same way, with their columns in order. */
export function sharesFormat(weight: Tensor | QuantizedMatrix, gate: Tensor | QuantizedMatrix): boolean {
  if (!(weight instanceof QuantizedMatrix && gate instanceof QuantizedMatrix)) return false;
  return gate.format === weight.format && gate.groupSize === weight.groupSize && !gate.order && !weight.order;
}

/** Whether the fused kernel can do this product, and is the faster way. */
export function suitsTiledKernel(
  x: Tensor,
  weight: Tensor | QuantizedMatrix,
  gate: Tensor | QuantizedMatrix | undefined,
  path: LinearOptions["path"],
): weight is QuantizedMatrix {
  if (!(weight instanceof QuantizedMatrix) || x.layout.dtype.bytes !== 2 || path === "portable") return false;
  return gate === undefined || sharesFormat(weight, gate);
}

/** The shapes have been checked. `multiply` is `linear`. */
export function multiplyInSlabs(
  multiply: typeof linear,
  target: Tensor,
  x: Tensor,
  weight: Tensor | QuantizedMatrix,
  { bias, gate, gateBias, residual, activation, path }: LinearOptions,
  slabBytes = SLAB_BYTES,
): void {
  const [outputs, inputs] = weight.shape as [number, number];
  const step = Math.max(Math.floor(slabBytes / (inputs * x.layout.dtype.bytes * ROW_STEP)), 1) * ROW_STEP;
  const sources = [x, bias, gateBias, residual, weight, gate].map((source) =>
    source instanceof QuantizedMatrix ? source.bytes : source,
  );
  scope(() => {
    // One slab's result must not overwrite what a later slab reads.
    const isShared = outputs > step && sources.some((source) => source && overlaps(target, source));
    const result = isShared ? target.clone() : target;
    for (let start = 0; start < outputs; start += step) {
      const part = (tensor: Tensor) => tensor.slice(-1, start, start + step);
      const slab = (matrix: Tensor | QuantizedMatrix) => {
        const rows = matrix.slice(0, start, start + step);
        return rows instanceof QuantizedMatrix ? dequantize(rows, { dtype: x.dtype }) : rows;
      };
      scope(() => {
        multiply(x, slab(weight), {
          bias: bias && part(bias),
          gate: gate && slab(gate),
          gateBias: gateBias && part(gateBias),
          residual: residual && part(residual.expand(target.shape)),
          activation,
          // The kernel before this one writes the slab.
          path: path === CONSTANT_WEIGHTS ? "auto" : path,
          out: part(result),
        });
      });
    }
    if (isShared) target.copyFrom(result);
  });
}
