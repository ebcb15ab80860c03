/** A model's weights on its device, and the two things that every layer does with them: norms and projections. */
import { add, embedding, linear, rmsNorm, type LinearOptions } from "../../ops/index.js";
import { DTYPES, type DType } from "../../runtime/tensor/dtype.js";
import { countElements } from "../../runtime/tensor/layout.js";
import { keep, scope } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { inLanes } from "../spec/lanes.js";
import type { Placement } from "../spec/placement.js";
import {
  requiredParameters,
  type Mlp,
  type ModelSpec,
  type Parameter,
  type Projection,
} from "../spec/spec.js";
import type { OnLoad, Weight, WeightSource } from "../spec/weights.js";

/** The CPU multiplies by weights of any stored dtype, so only a GPU converts its plain matrices. */
function dtypeFor({ role }: Parameter, { device, dtype }: Placement): DType | undefined {
  if (role === "constant") return "float32";
  return role === "bias" || device !== "cpu" ? dtype : undefined;
}

/** Each stored tensor once, with the parameters that are parts of it. */
function byName(spec: object): Map<string, Parameter[]> {
  const groups = new Map<string, Parameter[]>();
  for (const parameter of requiredParameters(spec))
    groups.set(parameter.name, [...(groups.get(parameter.name) ?? []), parameter]);
  return groups;
}

/** What the weights will take once loaded. With no source, they are taken to be 16-bit. */
export function weightBytes(spec: object, placement: Placement, source?: WeightSource): number {
  let total = 0;
  for (const [name, [parameter]] of byName(spec)) {
    const count = countElements(parameter!.shape);
    const { format, bytes } = source?.tensors.get(name) ?? { format: "bfloat16", bytes: 2 * count };
    const dtype = DTYPES.has(format as DType) && dtypeFor(parameter!, placement);
    total += dtype ? count * DTYPES.get(dtype)!.bytes : bytes;
  }
  return total;
}

export class Parameters {
  static async load(
    spec: Pick<ModelSpec, "epsilon" | "layers">,
    source: WeightSource,
    placement: Placement,
    onLoad: OnLoad,
  ): Promise<Parameters> {
    const parameters = new Parameters(placement, spec.epsilon);
    const tasks = [...byName(spec)];
    const bytesOf = (name: string) => source.tensors.get(name)!.bytes;
    const total = tasks.reduce((sum, [name]) => sum + bytesOf(name), 0);
    let loaded = 0;
    await inLanes(
      tasks.map(([name, parts]) => async () => {
        using stored = await source.load(name, placement.device);
        for (const part of parts) parameters.#add(part, stored);
        onLoad((loaded += bytesOf(name)), total);
      }),
    ).catch((error) => {
      parameters.dispose();
      throw error;
    });
    return parameters;
  }

  readonly #weights = new Map<Parameter, Weight>();

  private constructor(
    readonly placement: Placement,
    private readonly epsilon: number,
  ) {}

  #add(parameter: Parameter, stored: Weight): void {
    scope(() => {
      let weight = stored.slice(0, ...(parameter.part ?? [0, stored.shape[0]]));
      if (weight instanceof Tensor) {
        weight = weight.to(dtypeFor(parameter, this.placement) ?? weight.dtype);
        if (parameter.offset) weight = add(weight, parameter.offset);
      }
      this.#weights.set(parameter, keep(weight));
    });
  }

  /** Shares these matrices of another model, with no copy. */
  borrow(owner: Parameters, matrices: readonly Parameter[]): void {
    for (const matrix of new Set(matrices))
      this.#weights.set(matrix, keep(owner.#weights.get(matrix)!.slice(0, 0, matrix.shape[0])));
  }

  /** A bias or a constant. */
  get(parameter: Parameter): Tensor {
    return this.#weights.get(parameter) as Tensor;
  }

  /** Gives float32 rows. */
  embed(ids: Tensor, table: Parameter): Tensor {
    return embedding(ids, this.#weights.get(table)!).to("float32");
  }

  /** An RMSNorm over the last dimension, in float32. */
  norm(x: Tensor, weight: Parameter): Tensor {
    return rmsNorm(x.to("float32"), { weight: this.get(weight), eps: this.epsilon });
  }

  /** `x` has the activations' dtype, and so has the result. */
  project(x: Tensor, { weight, bias }: Projection, options?: LinearOptions): Tensor {
    return linear(x, this.#weights.get(weight)!, { bias: bias && this.get(bias), ...options });
  }

  mlp(x: Tensor, { gate, up, down, activation }: Mlp, out?: Tensor): Tensor {
    const gating = {
      gate: this.#weights.get(gate.weight),
      gateBias: gate.bias && this.get(gate.bias),
      activation,
    };
    using inner = this.project(x, up, gating);
    return this.project(inner, down, { out });
  }

  dispose(): void {
    for (const weight of this.#weights.values()) weight.dispose();
  }
}
