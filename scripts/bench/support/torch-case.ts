/** A call of one of the Hub's torch kernels. `peers/torch_reference.py` knows what each must give, by its `rule`. */
import { getKernel, Tensor, type DType, type Kernel, type Shape } from "node-kernels";

export interface Case {
  readonly title: string;
  readonly rule: string;
  readonly settings?: Record<string, unknown>;
  readonly inputs: Record<string, Tensor>;
  readonly outputs: readonly Tensor[];
}

/** By name in `kernels-community`. */
export type Suites = Record<string, (kernel: Kernel) => Iterable<Case>>;

let seed = 0;
export const random = (shape: Shape, dtype: DType = "bfloat16") =>
  Tensor.randn(shape, { dtype, seed: seed++ });
export const integers = (values: number[] | number[][], dtype: DType = "int32") =>
  Tensor.from(values, { dtype });

export const load = (name: string): Promise<Kernel> => getKernel<string>(`kernels-community/${name}`);
