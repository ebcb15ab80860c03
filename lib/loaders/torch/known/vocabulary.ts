/** Shorthands for the tables of well-known kernels. */
import type { Composite, ValueType } from "../../../kernel/library.js";
import type { Parameter, RuledSignature, SizeRule } from "../../../kernel/signature.js";
import type { DType } from "../../../runtime/tensor/dtype.js";
import { countElements } from "../../../runtime/tensor/layout.js";

/** Lists every parameter in order, with its type, so that the package's types can be made from it. */
export interface KnownOp extends RuledSignature {
  /** What the op itself returns: so many tensors, or a list of them. By default nothing. */
  readonly returns?: number | "list";
}

export interface KnownKernel {
  readonly main?: string;
  readonly ops: Readonly<Record<string, KnownOp>>;
  /** Named after the functions of the kernel's Python package that they stand for. */
  readonly composites?: Readonly<Record<string, Composite>>;
}

export type Details = Omit<Parameter, "name">;

export const HALVES: readonly DType[] = ["float16", "bfloat16"];
export const FLOATS: readonly DType[] = ["float32", ...HALVES];

/** The scale that attention has by default, where `d` is the head size. */
export const INVERSE_ROOT_OF_D = { size: "d", power: -0.5 };

export const tensor = (name: string, details?: Details): Parameter => ({
  name,
  type: "tensor",
  role: "input",
  ...details,
});
export const output = (name: string, details?: Details) => tensor(name, { role: "output", ...details });
export const optional = (name: string, details?: Details) => tensor(name, { optional: true, ...details });

const scalar =
  (type: Parameter["type"]) =>
  (name: string, fallback?: unknown, details?: Details): Parameter => ({
    name,
    type,
    ...(fallback === null ? { optional: true } : fallback !== undefined && { default: fallback }),
    ...details,
  });

/** Each takes a name and a default, which is null for an optional one. */
export const int = scalar("int");
export const float = scalar("float");
export const bool = scalar("bool");
export const string = scalar("string");
export const dtype = scalar("dtype");

/** torch's `Generator?`, which can only be null. */
export const generator = (name: string): Parameter => ({ name, optional: true });

/** The results of an op that returns this many tensors. */
export const tensors = (count: number): ValueType[] => Array<ValueType>(count).fill({ type: "tensor" });

/** A rule about one size or integer. It holds for a call that does not fix that size. */
const sizeRule = (name: string, needs: string, holds: (size: number) => boolean): SizeRule => [
  `${name} to be ${needs}`,
  (sizes) => sizes[name] === undefined || holds(sizes[name]),
];

export const multipleOf = (name: string, step: number) =>
  sizeRule(name, `a multiple of ${step}`, (size) => size % step === 0);

/** By default the limit is that of the C++ `int` which these kernels keep their sizes in. */
export const between = (name: string, least: number, most = 2 ** 31 - 1) =>
  sizeRule(name, `from ${least} to ${most}`, (size) => size >= least && size <= most);

/** For a kernel that indexes this tensor with an `int`. */
export const fitsInt32 = (name: string): SizeRule => [
  `${name} to have fewer than 2^31 elements`,
  (_, shapes) => countElements(shapes[name] ?? []) < 2 ** 31,
];
