/** Shorthands for the tables of well-known kernels. */
import type { Parameter, Signature } from "../../../kernel/signature.js";
import type { DType } from "../../../runtime/tensor/dtype.js";

/** Lists every parameter in order, with its type, so that the package's types can be made from it. */
export interface KnownOp extends Signature {
  /** What the op itself returns: so many tensors, or a list of them. By default nothing. */
  readonly returns?: number | "list";
}

export interface KnownKernel {
  readonly main?: string;
  readonly ops: Readonly<Record<string, KnownOp>>;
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
