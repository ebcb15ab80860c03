/** The public elementwise ops: each is a name, a rule for its dtypes and a formula. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { outOf, type OutOption } from "../common/arguments.js";
import type { Scalar, TensorLike } from "./chain.js";
import * as activations from "./formulas/activations.js";
import * as arithmetic from "./formulas/arithmetic.js";
import * as exponential from "./formulas/exponential.js";
import { atLeast, isFiniteValue, isNan } from "./formulas/floats.js";
import {
  anyDType,
  bitwise,
  byCategory,
  comparison,
  floating,
  floatTest,
  logical,
  notBool,
  rounding,
  selection,
  withoutWrapping,
  type Compute,
  type Rule,
} from "./formulas/rules.js";
import * as trigonometry from "./formulas/trigonometry.js";
import { elementwiseOp } from "./fuse.js";

// A float tensor keeps its dtype beside numbers and tensors like it. In other cases the types do not follow promotion.
type Float = "float16" | "bfloat16" | "float32" | "float64";
type Like<D extends Float> = Tensor<NoInfer<D>> | Scalar;

interface Unary<Options = OutOption> {
  <D extends Float>(x: Tensor<D>, options?: Options): Tensor<D>;
  (x: TensorLike, options?: Options): Tensor;
}

interface Binary {
  <D extends Float>(a: Tensor<D>, b: Like<D>, options?: OutOption): Tensor<D>;
  (a: TensorLike, b: TensorLike, options?: OutOption): Tensor;
}

type UnaryTest = (x: TensorLike, options?: OutOption) => Tensor<"bool">;
type BinaryTest = (a: TensorLike, b: TensorLike, options?: OutOption) => Tensor<"bool">;

function unary<Op = Unary>(name: string, ruleFor: (formula: Compute) => Rule, formula: Compute): Op {
  const op = elementwiseOp(name, ["x"], ruleFor(formula));
  return ((x: TensorLike, options?: OutOption) => op([x], outOf(name, options))) as Op;
}

function binary<Op = Binary>(name: string, ruleFor: (formula: Compute) => Rule, formula: Compute): Op {
  const op = elementwiseOp(name, ["a", "b"], ruleFor(formula));
  return ((a: TensorLike, b: TensorLike, options?: OutOption) => op([a, b], outOf(name, options))) as Op;
}

/** An op on one tensor, whose further operands are options with these defaults. */
function withOptions<Name extends string>(
  name: string,
  defaults: Record<Name, number>,
  rule: Rule,
): Unary<OutOption & Partial<Record<Name, number>>> {
  const names = Object.keys(defaults) as Name[];
  const known = [...names, "out"];
  const op = elementwiseOp(name, ["x", ...names], rule);
  return (x: TensorLike, options?: OutOption & Partial<Record<Name, number>>): Tensor => {
    const out = outOf(name, options, known);
    return op([x, ...names.map((option) => options?.[option] ?? defaults[option])], out);
  };
}

const extreme = (formula: Compute) => withoutWrapping(anyDType(formula));
const exact = (formula: Compute) => withoutWrapping(notBool(formula));

export const add = binary("add", anyDType, (a, b) => a.add(b));
export const sub = binary("sub", notBool, (a, b) => a.sub(b));
export const mul = binary("mul", anyDType, (a, b) => a.mul(b));
/** True division: integers give float32. */
export const div = binary("div", floating, (a, b) => a.div(b));
/** Rounds the quotient down. An integer divided by zero gives 0. */
export const floorDivide = binary("floorDivide", exact, arithmetic.floorDivide);
/** Has the sign of the divisor, as Python's `%`. */
export const remainder = binary("remainder", exact, arithmetic.remainder);
/** Has the sign of the dividend, as JavaScript's `%`. */
export const fmod = binary("fmod", exact, arithmetic.fmod);
export const pow = binary("pow", exact, arithmetic.pow);
export const maximum = binary("maximum", extreme, arithmetic.maximum);
export const minimum = binary("minimum", extreme, arithmetic.minimum);
export const neg = unary("neg", notBool, (x) => x.neg());
export const abs = unary("abs", notBool, (x) => x.abs());
export const sign = unary("sign", anyDType, arithmetic.sign);
export const square = unary("square", notBool, (x) => x.mul(x));

export const floor = unary("floor", rounding, (x) => x.floor());
export const ceil = unary("ceil", rounding, (x) => x.ceil());
export const trunc = unary("trunc", rounding, (x) => x.trunc());
/** Halves round to even. */
export const round = unary("round", rounding, (x) => x.round());

export const eq = binary<BinaryTest>("eq", comparison, (a, b) => a.eq(b));
export const ne = binary<BinaryTest>("ne", comparison, (a, b) => a.ne(b));
export const lt = binary<BinaryTest>("lt", comparison, (a, b) => a.lt(b));
export const le = binary<BinaryTest>("le", comparison, (a, b) => a.le(b));
export const gt = binary<BinaryTest>("gt", comparison, (a, b) => a.gt(b));
export const ge = binary<BinaryTest>("ge", comparison, (a, b) => a.ge(b));
export const isnan = unary<UnaryTest>("isnan", floatTest(false), isNan);
export const isinf = unary<UnaryTest>("isinf", floatTest(false), (x) => x.abs().eq(Infinity));
export const isfinite = unary<UnaryTest>("isfinite", floatTest(true), isFiniteValue);

export const logicalAnd = binary<BinaryTest>("logicalAnd", logical, (a, b) => a.and(b));
export const logicalOr = binary<BinaryTest>("logicalOr", logical, (a, b) => a.or(b));
export const logicalXor = binary<BinaryTest>("logicalXor", logical, (a, b) => a.xor(b));
export const logicalNot = unary<UnaryTest>("logicalNot", logical, (x) => x.not());
export const bitwiseAnd = binary("bitwiseAnd", bitwise, (a, b) => a.and(b));
export const bitwiseOr = binary("bitwiseOr", bitwise, (a, b) => a.or(b));
export const bitwiseXor = binary("bitwiseXor", bitwise, (a, b) => a.xor(b));
export const bitwiseNot = unary(
  "bitwiseNot",
  (integer) => byCategory({ bool: (x) => x.eq(0), integer }),
  (x) => x.not(),
);

export const reciprocal = unary("reciprocal", floating, (x) => x.like(1).div(x));
export const sqrt = unary("sqrt", floating, (x) => x.sqrt());
export const rsqrt = unary("rsqrt", floating, (x) => x.like(1).div(x.sqrt()));
export const exp = unary("exp", floating, exponential.exp);
export const exp2 = unary("exp2", floating, exponential.exp2);
export const expm1 = unary("expm1", floating, exponential.expm1);
export const log = unary("log", floating, exponential.log);
export const log2 = unary("log2", floating, exponential.log2);
export const log10 = unary("log10", floating, exponential.log10);
export const log1p = unary("log1p", floating, exponential.log1p);
export const sin = unary("sin", floating, trigonometry.sin);
export const cos = unary("cos", floating, trigonometry.cos);
export const tan = unary("tan", floating, trigonometry.tan);
export const tanh = unary("tanh", floating, activations.tanh);
export const erf = unary("erf", floating, activations.erf);

export const sigmoid = unary("sigmoid", floating, activations.sigmoid);
export const relu = unary("relu", notBool, (x) => atLeast(x, 0));
export const silu = unary("silu", floating, activations.silu);
export const elu = withOptions("elu", { alpha: 1 }, floating(activations.elu));
export const softplus = withOptions("softplus", { beta: 1, threshold: 20 }, floating(activations.softplus));
export const leakyRelu = withOptions(
  "leakyRelu",
  { negativeSlope: 0.01 },
  floating((x, slope) => x.gt(0).select(x, x.mul(slope))),
);

const exactGelu = elementwiseOp("gelu", ["x"], floating(activations.gelu));
const geluByTanh = elementwiseOp("gelu", ["x"], floating(activations.geluByTanh));
const GELU_OPTIONS = ["approximate", "out"];

type GeluOptions = OutOption & { approximate?: "none" | "tanh" };

export const gelu: Unary<GeluOptions> = (x: TensorLike, options?: GeluOptions): Tensor => {
  const out = outOf("gelu", options, GELU_OPTIONS);
  const approximate: unknown = options?.approximate ?? "none";
  if (approximate === "none") return exactGelu([x], out);
  if (approximate === "tanh") return geluByTanh([x], out);
  throw invalidArgument('Option "approximate" of gelu', '"none" or "tanh"', approximate);
};

const choose = elementwiseOp("where", ["condition", "a", "b"], withoutWrapping(selection));

/** `a` where the bool `condition` holds, and `b` elsewhere. */
export function where<D extends Float>(
  condition: TensorLike,
  a: Tensor<D>,
  b: Like<D>,
  options?: OutOption,
): Tensor<D>;
export function where(condition: TensorLike, a: TensorLike, b: TensorLike, options?: OutOption): Tensor;
export function where(condition: TensorLike, a: TensorLike, b: TensorLike, options?: OutOption): Tensor {
  return choose([condition, a, b], outOf("where", options));
}

const clampBelow = elementwiseOp("clamp", ["x", "min"], withoutWrapping(notBool(arithmetic.maximum)));
const clampAbove = elementwiseOp("clamp", ["x", "max"], withoutWrapping(notBool(arithmetic.minimum)));
const clampBoth = elementwiseOp(
  "clamp",
  ["x", "min", "max"],
  withoutWrapping(notBool((x, min, max) => arithmetic.minimum(arithmetic.maximum(x, min), max))),
);

/** Either bound may be null. Where `min` is above `max`, the result is `max`. */
export function clamp<D extends Float>(
  x: Tensor<D>,
  min?: Like<D> | null,
  max?: Like<D> | null,
  options?: OutOption,
): Tensor<D>;
export function clamp(
  x: TensorLike,
  min?: TensorLike | null,
  max?: TensorLike | null,
  options?: OutOption,
): Tensor;
export function clamp(
  x: TensorLike,
  min?: TensorLike | null,
  max?: TensorLike | null,
  options?: OutOption,
): Tensor {
  const out = outOf("clamp", options);
  const [hasMin, hasMax] = [min !== undefined && min !== null, max !== undefined && max !== null];
  if (hasMin) return hasMax ? clampBoth([x, min, max], out) : clampBelow([x, min], out);
  if (hasMax) return clampAbove([x, max], out);
  throw new KernelError("INVALID_ARGUMENT", 'clamp needs "min", "max" or both.');
}
