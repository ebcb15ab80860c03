/** A model's weights on its device, and the two things that every layer does with them: norms and projections. */
import { embedding, linear, rmsNorm, type LinearOptions } from "../../ops/index.js";
import { CONSTANT_WEIGHTS } from "../../ops/matmul/request.js";
import type { DType } from "../../runtime/tensor/dtype.js";
import { keep } from "../../runtime/tensor/scope.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import type { Placement } from "../spec/placement.js";
import {
  allLayers,
  type Mlp,
  type ModelSpec,
  type Parameter,
  type Projection,
  type Rope,
} from "../spec/spec.js";
import type { Weight } from "../spec/weights.js";
import { runsOf } from "./joined.js";

/** Vector loads need rows that start at multiples of this many elements. */
const ROW_ALIGNMENT = 8;

/** A parameter: the rows of `whole` from `start` up to `end`. */
interface Rows {
  readonly weight: Weight;
  readonly whole: Weight;
  readonly start: number;
  readonly end: number;
}

export class Parameters {
  readonly #rows = new Map<Parameter, Rows>();
  readonly #frequencies = new Map<Rope, Tensor>();
  readonly epsilon: number;

  constructor(
    spec: Pick<ModelSpec, "epsilon" | "layers" | "predictor">,
    readonly placement: Placement,
  ) {
    this.epsilon = spec.epsilon;
    for (const { body } of allLayers(spec).map(({ mixer }) => mixer)) {
      if (body.kind !== "attention" || !body.rope || this.#frequencies.has(body.rope)) continue;
      const values = Float32Array.from(body.rope.frequencies);
      this.#frequencies.set(body.rope, keep(Tensor.from(values, { device: placement.device })));
    }
  }

  /** Takes over `whole`, which has stored tensors end to end. `members` lists the parameters in each of them. */
  add(whole: Weight, members: readonly (readonly Parameter[])[]): void {
    let first = 0;
    for (const parameters of members) {
      const length = parameters[0]!.shape[0]!;
      for (const parameter of parameters) {
        const [start, end] = (parameter.part ?? [0, length]).map((row) => first + row) as [number, number];
        this.#rows.set(parameter, {
          weight: keep(whole.slice(0, start, end)),
          whole: keep(whole),
          start,
          end,
        });
      }
      first += length;
    }
  }

  /** Shares these matrices of another model, with no copy. */
  borrow(owner: Parameters, matrices: readonly Parameter[]): void {
    for (const matrix of new Set(matrices)) this.add(owner.matrix(matrix).slice(0), [[matrix]]);
  }

  matrix(parameter: Parameter): Weight {
    return this.#rows.get(parameter)!.weight;
  }

  /** A bias or a constant. */
  get(parameter: Parameter): Tensor {
    return this.matrix(parameter) as Tensor;
  }

  areJoined(parameters: readonly Parameter[]): boolean {
    return runsOf(parameters, (last, next) => this.#adjoin(last, next)).length === 1;
  }

  /** A new view of all these parameters' rows, which must be consecutive. */
  joined(parameters: readonly Parameter[]): Weight {
    const { whole, start } = this.#rows.get(parameters[0]!)!;
    return whole.slice(0, start, this.#rows.get(parameters.at(-1)!)!.end);
  }

  /** float32 radians per position. */
  frequencies(rope: Rope): Tensor {
    return this.#frequencies.get(rope)!;
  }

  /** Gives float32 rows. */
  embed(ids: Tensor, table: Parameter): Tensor {
    return embedding(ids, this.matrix(table)).to("float32");
  }

  /** An RMSNorm over the last dimension, computed in float32. */
  norm(x: Tensor, weight: Parameter, dtype: DType = this.placement.dtype): Tensor {
    return this.normInto(Tensor.empty(x.shape, { dtype, device: x.device }), x, weight);
  }

  normInto(out: Tensor, x: Tensor, weight: Parameter): Tensor {
    return rmsNorm(x, { weight: this.get(weight), eps: this.epsilon, out });
  }

  /** `x` has the activations' dtype, and so has the result. */
  project(x: Tensor, { weight, bias }: Projection, options?: LinearOptions): Tensor {
    return linear(x, this.matrix(weight), {
      bias: bias && this.get(bias),
      path: CONSTANT_WEIGHTS,
      ...options,
    });
  }

  projectToFloats(x: Tensor, projection: Projection): Tensor {
    const shape = [x.shape[0]!, this.matrix(projection.weight).shape[0]];
    return this.project(x, projection, { out: Tensor.empty(shape, { device: x.device }) });
  }

  /** Adds the projection of `x` to the float32 `residual`. */
  addProjection(residual: Tensor, x: Tensor, projection: Projection): void {
    this.project(x, projection, { residual, out: residual });
  }

  /** Projects `x`, which is `[tokens, inputs]`, with one product for each run of joined matrices. */
  projectAll(
    x: Tensor,
    projections: readonly Projection[],
    room = this.roomFor(x.shape[0]!, projections),
  ): Tensor[] {
    for (const [index, run] of this.#runsOf(projections).entries()) {
      const bias = run[0]!.bias && (this.joined(run.map(({ bias }) => bias!)) as Tensor);
      const out = room[index]!.slice(0, 0, x.shape[0]);
      linear(x, this.joined(run.map(({ weight }) => weight)), { bias, out, path: CONSTANT_WEIGHTS });
    }
    return this.split(room, x.shape[0]!, projections);
  }

  /** Memory for the results of `projectAll` on up to `tokens` rows: one tensor for each product. */
  roomFor(tokens: number, projections: readonly Projection[]): Tensor[] {
    return this.#runsOf(projections).map((run) => {
      const width = run.reduce((sum, { weight }) => sum + this.matrix(weight).shape[0], 0);
      const shape = [tokens, Math.ceil(width / ROW_ALIGNMENT) * ROW_ALIGNMENT];
      return Tensor.empty(shape, this.placement).slice(1, 0, width);
    });
  }

  /** Each projection's part of the first `tokens` rows of `room`. */
  split(room: readonly Tensor[], tokens: number, projections: readonly Projection[]): Tensor[] {
    return this.#runsOf(projections).flatMap((run, index) => {
      const rows = room[index]!.slice(0, 0, tokens);
      let end = 0;
      return run.map(({ weight }) => rows.slice(1, end, (end += this.matrix(weight).shape[0])));
    });
  }

  /** The input of an MLP's last projection. */
  activate(x: Tensor, { gate, up, activation }: Mlp): Tensor {
    const gateBias = gate.bias && this.get(gate.bias);
    return this.project(x, up, { gate: this.matrix(gate.weight), gateBias, activation });
  }

  mlp(x: Tensor, mlp: Mlp, out?: Tensor): Tensor {
    using inner = this.activate(x, mlp);
    return this.project(inner, mlp.down, { out });
  }

  dispose(): void {
    for (const { weight, whole } of this.#rows.values()) for (const owned of [weight, whole]) owned.dispose();
    for (const frequencies of this.#frequencies.values()) frequencies.dispose();
  }

  #runsOf(projections: readonly Projection[]): Projection[][] {
    return runsOf(
      projections,
      (last, next) => this.#adjoin(last.weight, next.weight) && this.#adjoin(last.bias, next.bias),
    );
  }

  /** Whether the second's rows follow the first's, or there is neither. */
  #adjoin(first?: Parameter, second?: Parameter): boolean {
    if (!first || !second) return first === second;
    const [last, next] = [this.#rows.get(first)!, this.#rows.get(second)!];
    return last.whole === next.whole && last.end === next.start;
  }
}
