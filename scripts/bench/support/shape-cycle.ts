import { getKernel, Tensor } from "node-kernels";
import { median } from "../harness.js";

const SHAPES = 200;
const CALLS = 100_000;

/**
 * How many times longer a call takes when its shapes cycle than when they are fixed. It runs on the CPU, where no
 * launch hides the cost of finding a plan. Both sides use as many tensors, of the same mean size.
 */
export async function shapeCycleRatio(): Promise<number> {
  const addOne = await getKernel("builtin:add-one", { backend: "cpu" });
  const tensorsOf = (length: (index: number) => number) =>
    Array.from({ length: SHAPES }, (_, index) => Tensor.zeros([length(index)], { device: "cpu" }));
  const [fixed, cycling] = [tensorsOf(() => SHAPES / 2), tensorsOf((index) => index + 1)];
  const time = (inputs: Tensor[]) => {
    const start = performance.now();
    for (let i = 0; i < CALLS; i++) addOne.run(inputs[i % SHAPES]!).dispose();
    return performance.now() - start;
  };
  return median(Array.from({ length: 15 }, () => time(cycling) / time(fixed)));
}
