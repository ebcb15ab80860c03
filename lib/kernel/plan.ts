/** Checks a call's tensors against a signature once, so that later calls with the same layouts need not. */
import { invalidArgument } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import { dtypeInfo, type DType } from "../runtime/tensor/dtype.js";
import { assertShape, formatShape, Layout } from "../runtime/tensor/layout.js";
import { Tensor } from "../runtime/tensor/tensor.js";
import { hasArithmetic, matchShape, substitute, type ShapePattern, type Sizes } from "./shape-pattern.js";
import { CPU } from "../runtime/device/device.js";
import { fitsLayout, isByColumns, outputLayout, packedFor, wrongLayout } from "./layouts.js";
import {
  isAllocated,
  isSingleTensor,
  isSizeDefault,
  labelOf,
  type Parameter,
  type SizeRule,
} from "./signature.js";
import { wrongDevice } from "./values.js";

/** A placeholder in the argument list for a tensor that `run` will allocate. */
export const TO_ALLOCATE = Symbol();

const isDefaulted = (parameter: Parameter, value: unknown) =>
  value === parameter.default && isSizeDefault(value);

export interface TensorPlan {
  /** By parameter index. */
  readonly allocations: { readonly index: number; readonly layout: Layout; readonly zeroed: boolean }[];
  /** Inputs that the kernel needs a copy of. */
  readonly copies: number[];
  /** The values of defaults that follow from sizes. */
  readonly defaults: { readonly index: number; readonly value: number }[];
  /** Whether there is nothing for the kernel to do. */
  skipped: boolean;
}

function checkRules(
  op: string,
  rules: readonly SizeRule[],
  sizes: Sizes,
  layouts: Map<string, Layout>,
): void {
  const numbers = [...sizes].filter((entry): entry is [string, number] => typeof entry[1] === "number");
  const shapes = Object.fromEntries([...layouts].map(([name, { shape }]) => [name, shape]));
  const broken = rules.find(([, holds]) => !holds(Object.fromEntries(numbers), shapes));
  if (!broken) return;
  const [needs] = broken;
  const words = needs.split(/\W+/);
  const found = [...numbers, ...Object.entries(shapes)]
    .filter(([name]) => words.includes(name))
    .map(([name, size]) =>
      typeof size === "number" ? `${name} is ${size}` : `${name} has shape ${formatShape(size)}`,
    );
  throw new KernelError(
    "SHAPE_MISMATCH",
    `${op} needs ${needs}.${found.length > 0 ? ` Here ${found.join(", ")}.` : ""}`,
  );
}

export function planTensors(
  op: string,
  parameters: readonly Parameter[],
  values: readonly unknown[],
  device: number,
  rules?: readonly SizeRule[],
): TensorPlan {
  const plan: TensorPlan = { allocations: [], copies: [], defaults: [], skipped: false };
  const sizes: Sizes = new Map();
  const layouts = new Map<string, Layout>();
  /** Tensors whose shapes depend on sizes that a later tensor may fix. */
  const unsettled: [Parameter, Tensor][] = [];
  parameters.forEach((parameter, index) => {
    const value = values[index];
    if (value instanceof Tensor) layouts.set(parameter.name, value.layout);
    if (parameter.type !== "int" || parameter.list || value === null || isDefaulted(parameter, value)) return;
    if (!Number.isInteger(value) && typeof value !== "bigint")
      throw invalidArgument(labelOf(op, parameter), "an integer", value);
    sizes.set(parameter.name, Number(value));
  });

  const allowedDTypes = ({ dtype, dtypeOf, like }: Parameter): readonly DType[] | undefined => {
    const model = layouts.get(dtypeOf ?? (dtype ? undefined : like) ?? "");
    const listed = typeof dtype === "string" ? [dtype] : (dtype ?? []);
    const allowed = model ? [model.dtype.name, ...listed] : listed;
    return allowed.length > 0 ? allowed : undefined;
  };
  const patternOf = ({ shape, like }: Parameter): ShapePattern | undefined =>
    shape ?? layouts.get(like ?? "")?.shape;

  function check(parameter: Parameter, index: number): void {
    const tensor = values[index];
    const label = labelOf(op, parameter);
    if (!(tensor instanceof Tensor)) throw invalidArgument(label, "a Tensor", tensor);
    if (parameter.onCpu && tensor.layout.device !== CPU) {
      throw new KernelError(
        "DEVICE_MISMATCH",
        `${label} must be in host memory. Move it with \`.to("cpu")\`.`,
      );
    }
    if (!parameter.onCpu && tensor.layout.device !== device) throw wrongDevice(label, tensor, device);
    const dtypes = allowedDTypes(parameter);
    if (dtypes && !dtypes.includes(tensor.dtype)) {
      throw new KernelError(
        "DTYPE_MISMATCH",
        `${label} must be ${dtypes.join(" or ")}, but is ${tensor.dtype}. Convert it with \`.to("${dtypes[0]}")\`.`,
      );
    }
    checkShapeOf(parameter, tensor);
    const { shape, like } = parameter;
    if (shape ? hasArithmetic(shape) : like && !layouts.has(like)) unsettled.push([parameter, tensor]);
    const needed = inheritLayout(parameter);
    if (fitsLayout(needed, tensor.layout)) return;
    if (parameter.role !== "input") throw wrongLayout(op, needed, tensor);
    plan.copies.push(index);
    layouts.set(parameter.name, packedFor(parameter, tensor.layout));
  }

  /** A kernel that takes an input by rows or by columns writes the output that follows it in the same way. */
  function inheritLayout(parameter: Parameter): Parameter {
    const source = parameter.stridesOf && parameters.find(({ name }) => name === parameter.stridesOf);
    const model = source && layouts.get(source.name);
    if (!model || source.layout !== "rows-or-columns") return parameter;
    return { ...parameter, layout: isByColumns(source, model) ? "columns" : "rows" };
  }

  function checkShapeOf(parameter: Parameter, tensor: Tensor): void {
    const label = labelOf(op, parameter);
    if (parameter.empty === "refuse" && tensor.shape.includes(0)) {
      throw new KernelError(
        "SHAPE_MISMATCH",
        `${label} must have elements, but has shape ${formatShape(tensor.shape)}.`,
      );
    }
    const pattern = patternOf(parameter);
    const known = sizes.size;
    if (!pattern || pattern === tensor.shape || matchShape(pattern, tensor.shape, sizes)) return;
    // The match may have learnt sizes before it failed, which the message must not show.
    const before = new Map([...sizes].slice(0, known));
    const [declared, here] = [formatShape(pattern), formatShape(substitute(pattern, before))];
    const wanted = declared === here ? declared : `${declared}, here ${here}`;
    throw new KernelError(
      "SHAPE_MISMATCH",
      `${label} must have shape ${wanted}, but has ${formatShape(tensor.shape)}.`,
    );
  }

  function allocate(parameter: Parameter, index: number): void {
    const dtypes = allowedDTypes(parameter);
    const pattern = patternOf(parameter);
    const shape = pattern && substitute(pattern, sizes);
    if (dtypes?.length !== 1 || !shape || shape.some((size) => typeof size !== "number")) {
      throw new KernelError(
        "NO_SIGNATURE",
        `The signature of ${op} does not fix the ${dtypes?.length === 1 ? "shape" : "dtype"} of "${parameter.name}". ` +
          `Pass that tensor yourself, as \`{ ${parameter.name}: tensor }\` after the inputs.`,
      );
    }
    assertShape(shape);
    const contiguous = Layout.of(parameter.onCpu ? CPU : device, dtypeInfo(dtypes[0]), shape);
    const layout = outputLayout(inheritLayout(parameter), contiguous, layouts.get(parameter.stridesOf ?? ""));
    layouts.set(parameter.name, layout);
    plan.allocations.push({ index, layout, zeroed: parameter.zeroed ?? false });
  }

  // Inputs first: they fix the sizes, and a wrong input is a better error than the output that follows from it.
  for (const outputs of [false, true]) {
    parameters.forEach((parameter, index) => {
      if (!isSingleTensor(parameter) || isAllocated(parameter) !== outputs) return;
      if (values[index] === TO_ALLOCATE) allocate(parameter, index);
      else if (values[index] !== null || !parameter.optional) check(parameter, index);
    });
    for (const [parameter, tensor] of unsettled.splice(0)) checkShapeOf(parameter, tensor);
  }

  parameters.forEach(({ name, empty, default: fallback }, index) => {
    if (empty === "skip" && layouts.get(name)?.shape.includes(0)) plan.skipped = true;
    if (!isSizeDefault(fallback)) return;
    const [size, more] = [sizes.get(fallback.size), sizes.get(fallback.plus ?? "") ?? 0];
    if (typeof size === "number" && typeof more === "number")
      plan.defaults.push({ index, value: (size + more) ** (fallback.power ?? 1) });
  });
  if (rules && !plan.skipped) checkRules(op, rules, sizes, layouts);
  return plan;
}
