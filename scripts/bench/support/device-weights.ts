/** Random bfloat16 weights that are made on their device, for models too large to be worth writing to disk. */
import { Tensor } from "node-kernels";
import { mul } from "node-kernels/ops";
import { parametersOf, type ModelSpec } from "../../../lib/llm/spec/spec.js";
import type { WeightSource } from "../../../lib/llm/spec/weights.js";
import { countElements } from "../../../lib/runtime/tensor/layout.js";

export function randomWeights(spec: ModelSpec): WeightSource {
  const tensors = new Map(
    [...parametersOf(spec)].map(({ name, shape }) => [
      name,
      { shape, format: "bfloat16", bytes: 2 * countElements(shape) },
    ]),
  );
  let seed = 0;
  return {
    location: "random weights",
    tensors,
    load(name, device) {
      const { shape } = tensors.get(name)!;
      const values = Tensor.randn(shape, { dtype: "bfloat16", device, seed: ++seed });
      // This keeps a product's size.
      return Promise.resolve(shape.length > 1 ? mul(values, shape.at(-1)! ** -0.5, { out: values }) : values);
    },
    close: () => Promise.resolve(),
  };
}
