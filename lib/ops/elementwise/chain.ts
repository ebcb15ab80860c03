/**
 * Runs one elementwise op, or a fused chain of them, as one pass over memory.
 *
 * A signature cannot say that an argument may be a tensor or a number, nor describe broadcasting, so a chain makes
 * its own plans and writes them straight to the call's frame.
 */
import { invalidArgument } from "../../base/arguments.js";
import { wrongDevice } from "../../kernel/values.js";
import { CPU, deviceName, resolveDevice } from "../../runtime/device/device.js";
import * as frame from "../../runtime/native/frame.js";
import { dtypeInfo, type DType, type DTypeInfo } from "../../runtime/tensor/dtype.js";
import { allocate, isSameView, overlaps, putTensor } from "../../runtime/tensor/internals.js";
import { Layout, sameShape } from "../../runtime/tensor/layout.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { checkOut } from "../common/arguments.js";
import { cachePlans } from "../common/plan-cache.js";
import { isUnsigned, WEIGHT, type Operand } from "../common/promotion.js";
import { broadcastShapes } from "../common/shapes.js";
import { planOnCpu } from "./backends/cpu.js";
import { planOnGpu } from "./backends/gpu.js";
import type { Launch } from "./backends/launch.js";
import { planWalk } from "./backends/walk.js";
import type { Formula, LaneType } from "./program/program.js";
import { buildFormula, type Lowering } from "./program/terms.js";

/** A whole number counts as an integer, so `mul(x, 2)` keeps an integer tensor's dtype and `mul(x, 2.5)` does not. */
export type Scalar = number | bigint | boolean;
export type TensorLike = Tensor | Scalar;

/** All that a plan depends on for one argument: a tensor's layout, or the dtype that a number counts as. */
type Key = Layout | DType;

interface Plan {
  /** What it was made for. */
  readonly out: Layout | undefined;
  readonly keys: readonly Key[];
  readonly result: Layout;
  /** The positions of the tensors among the arguments. */
  readonly inputs: readonly number[];
  readonly numbers: Formula["program"]["numbers"];
  readonly bounded: Formula["program"]["bounded"];
  readonly launch: Launch;
}

/** For a result with no elements. Writing the frame still refuses a disposed tensor. */
const NO_LAUNCH: Launch = { call: () => undefined, layouts: [], integers: [] };

export function keyOf(value: unknown): Key | undefined {
  if (value instanceof Tensor) return value.layout;
  if (typeof value === "number") return Number.isSafeInteger(value) ? "int64" : "float32";
  if (typeof value === "bigint") return value >= -(2n ** 63n) && value < 2n ** 64n ? "int64" : undefined;
  return typeof value === "boolean" ? "bool" : undefined;
}

export function refuseOperand(op: string, label: string, value: unknown): never {
  throw invalidArgument(
    `Argument ${label} of ${op}`,
    "a Tensor, a number, a 64-bit BigInt or a boolean",
    value,
  );
}

const operandOf = (key: Key): Operand =>
  key instanceof Layout
    ? { dtype: key.dtype, weight: key.shape.length > 0 ? WEIGHT.tensor : WEIGHT.zeroDimensional }
    : { dtype: dtypeInfo(key), weight: WEIGHT.number };

const float = new Float32Array(1);
const floatBits = new Uint32Array(float.buffer);

/** Adds a number to the frame, as a 64-bit word that holds it in `type`. */
function putNumber(type: LaneType, value: Scalar): void {
  if (type === "f32") {
    float[0] = Number(value);
    frame.putInt(floatBits[0]!);
  } else if (type === "f64") frame.putFloat(Number(value));
  else frame.putInt(typeof value === "bigint" ? value : +value);
}

function fits(plan: Plan, values: readonly unknown[], out: Tensor | undefined): boolean {
  for (let i = 0; i < values.length; i++) if (keyOf(values[i]) !== plan.keys[i]) return false;
  return out?.layout === plan.out;
}

function execute({ result, inputs, numbers, launch }: Plan, values: readonly unknown[], out: Tensor): Tensor {
  const { call, layouts, integers } = launch;
  frame.begin(result.device, 1 + inputs.length + numbers.length + integers.length);
  putTensor(out, true, layouts[0]);
  for (let i = 0; i < inputs.length; i++) putTensor(values[inputs[i]!] as Tensor, false, layouts[i + 1]);
  for (const { argument, value } of numbers) putNumber(value.type, values[argument] as Scalar);
  for (let i = 0; i < integers.length; i++) frame.putInt(integers[i]!);
  call();
  return out;
}

export class Chain {
  /** By the dtypes and weights of the arguments. */
  readonly #formulas = new Map<string, Formula>();
  readonly #planFor = cachePlans((out: Layout | undefined, ...keys: Key[]) => this.#makePlan(out, keys));
  #latestPlan: Plan | undefined;

  /** `labels` name the arguments in errors. A chain that `fillsOut` takes its result's shape from `out`. */
  constructor(
    private readonly name: string,
    private readonly labels: readonly string[],
    private readonly lower: Lowering,
    private readonly fillsOut = false,
  ) {}

  run(values: readonly unknown[], out: Tensor | undefined): Tensor {
    const latest = this.#latestPlan;
    const plan =
      latest && fits(latest, values, out) ? latest : (this.#latestPlan = this.#findPlan(values, out));
    for (const { argument, dtype } of plan.bounded)
      this.#checkRange(argument, values[argument] as Scalar, dtype);
    if (out === undefined) {
      const result = allocate(plan.result);
      try {
        return execute(plan, values, result);
      } catch (error) {
        result.dispose();
        throw error;
      }
    }
    checkOut(this.name, out, plan.result);
    // An element is read before the same element is written, so `out` may be an input, but no other overlap is safe.
    for (const index of plan.inputs) {
      const input = values[index] as Tensor;
      if (overlaps(out, input) && !isSameView(out, input)) return this.#runOnCopy(values, index, out);
    }
    return execute(plan, values, out);
  }

  #checkRange(argument: number, value: Scalar, dtype: DTypeInfo): void {
    const count = 2 ** (8 * dtype.bytes);
    const least = isUnsigned(dtype) ? 0 : -count / 2;
    if (typeof value === "boolean" || (value >= least && value < least + count)) return;
    throw invalidArgument(
      `Argument ${this.labels[argument]} of ${this.name}`,
      `within the range of ${dtype.name}`,
      value,
    );
  }

  #runOnCopy(values: readonly unknown[], index: number, out: Tensor): Tensor {
    using copy = (values[index] as Tensor).clone();
    return this.run(values.with(index, copy), out);
  }

  #findPlan(values: readonly unknown[], out: Tensor | undefined): Plan {
    const keys = values.map((value, i) => keyOf(value) ?? refuseOperand(this.name, this.labels[i]!, value));
    return this.#planFor(out?.layout, ...keys);
  }

  #formulaFor(keys: readonly Key[]): Formula {
    const operands = keys.map(operandOf);
    const signature = operands.map(({ dtype, weight }) => dtype.name + weight).join();
    const formula = this.#formulas.get(signature) ?? buildFormula(this.name, this.lower, operands);
    this.#formulas.set(signature, formula);
    return formula;
  }

  #makePlan(out: Layout | undefined, keys: readonly Key[]): Plan {
    const formula = this.#formulaFor(keys);
    const inputs = formula.program.inputs.map(({ argument }) => argument);
    const layouts = inputs.map((index) => keys[index] as Layout);
    const device = (layouts[0] ?? out)?.device ?? resolveDevice();
    layouts.forEach((layout, i) => {
      if (layout.device === device) return;
      const label = `Argument ${this.labels[inputs[i]!]} of ${this.name}`;
      throw wrongDevice(label, { device: deviceName(layout.device) }, device);
    });
    const shape = this.fillsOut
      ? out!.shape
      : broadcastShapes(
          this.name,
          layouts.map((layout) => layout.shape),
        );
    const result = Layout.of(device, formula.dtype, shape);

    // `run` refuses an `out` of another shape.
    const walk =
      result.numel > 0 && sameShape(shape, out?.shape ?? shape)
        ? planWalk(out ?? result, layouts)
        : undefined;
    const launch = walk && (device === CPU ? planOnCpu(formula, walk) : planOnGpu(formula, walk, device));
    const { numbers, bounded } = formula.program;
    return { out, keys, result, inputs, numbers, bounded, launch: launch ?? NO_LAUNCH };
  }
}
