/** Compares tensors within a tolerance, in any test runner. */
import { AssertionError } from "node:assert";
import { checkRules, invalidArgument, numberIn } from "../base/arguments.js";
import { dtypeInfo, dtypeOfArray, type DType, type TypedArray } from "../runtime/tensor/dtype.js";
import { countElements, formatShape, sameShape, type Shape } from "../runtime/tensor/layout.js";
import { flatten, type NestedArray } from "../runtime/tensor/nested.js";
import { Tensor } from "../runtime/tensor/tensor.js";

export interface CloseOptions {
  /** The absolute tolerance. */
  atol?: number;
  /** The tolerance relative to each expected value. */
  rtol?: number;
  /** Whether a NaN matches a NaN. By default it matches nothing. */
  equalNan?: boolean;
}

const RULES = {
  atol: numberIn(0, Infinity),
  rtol: numberIn(0, Infinity),
  equalNan: ["true or false", (value: unknown) => typeof value === "boolean"],
} as const;

/** The defaults of `torch.testing.assert_close`. Other dtypes must be equal. */
const TOLERANCES: Partial<Record<DType, { atol: number; rtol: number }>> = {
  float64: { atol: 1e-7, rtol: 1e-7 },
  float32: { atol: 1e-5, rtol: 1.3e-6 },
  float16: { atol: 1e-5, rtol: 1e-3 },
  bfloat16: { atol: 1e-5, rtol: 1.6e-2 },
};

type Value = number | bigint;

interface Operand {
  values: TypedArray;
  /** A typed array has no shape: it matches any with as many elements. */
  shape?: Shape;
  /** Plain arrays have no dtype. */
  dtype?: DType;
}

const hasBigInts = (data: unknown): boolean =>
  Array.isArray(data) ? hasBigInts(data[0]) : typeof data === "bigint";

async function operandOf(name: string, data: Tensor | NestedArray): Promise<Operand> {
  if (data instanceof Tensor) return { values: await data.toArray(), shape: data.shape, dtype: data.dtype };
  const dtype = dtypeOfArray(data)?.name;
  if (dtype) return { values: data as TypedArray, dtype };
  if (!Array.isArray(data) && !["number", "bigint", "boolean"].includes(typeof data))
    throw invalidArgument(name, "a Tensor, a typed array, nested arrays or a number", data);
  if (!hasBigInts(data)) {
    const { array, shape } = flatten(data, dtypeInfo("float64"));
    return { values: array, shape };
  }
  const isSigned = ([data] as unknown[]).flat(Infinity).some((value) => (value as bigint) < 0);
  const { array, shape } = flatten(data, dtypeInfo(isSigned ? "int64" : "uint64"));
  return { values: array, shape };
}

/** The absolute difference, which for 64-bit integers is taken before any rounding. */
function distance(a: Value, b: Value): number {
  const isWhole = (value: Value) => typeof value === "bigint" || Number.isInteger(value);
  const isExact = (typeof a === "bigint" || typeof b === "bigint") && isWhole(a) && isWhole(b);
  return Math.abs(isExact ? Number(BigInt(a) - BigInt(b)) : Number(a) - Number(b));
}

const indexOf = (position: number, shape: Shape): Shape =>
  shape.map((size, dim) => Math.floor(position / countElements(shape.slice(dim + 1))) % size);

function fail(message: string): never {
  throw new AssertionError({ message, stackStartFn: fail });
}

/**
 * Rejects with an `AssertionError` unless the shapes are equal and `|actual - expected| <= atol + rtol * |expected|`
 * everywhere. The two may differ in dtype and device. The default tolerances are those of the coarser dtype.
 */
export async function assertClose(
  actual: Tensor | NestedArray,
  expected: Tensor | NestedArray,
  options: CloseOptions = {},
): Promise<void> {
  checkRules("assertClose", options, RULES);
  const operands = await Promise.all([operandOf("actual", actual), operandOf("expected", expected)]);
  const [found, wanted] = operands;
  const shapeOf = ({ shape, values }: Operand) => shape ?? [values.length];
  if (
    found.values.length !== wanted.values.length ||
    (found.shape && wanted.shape && !sameShape(found.shape, wanted.shape))
  ) {
    fail(`Expected shape ${formatShape(shapeOf(wanted))}, but got ${formatShape(shapeOf(found))}.`);
  }

  const dtypes = operands.flatMap(({ dtype }) => dtype ?? []);
  const defaultOf = (kind: "atol" | "rtol") =>
    Math.max(
      ...(dtypes.length ? dtypes : ["float64" as const]).map((dtype) => TOLERANCES[dtype]?.[kind] ?? 0),
    );
  const { atol = defaultOf("atol"), rtol = defaultOf("rtol"), equalNan = false } = options;

  let mismatches = 0;
  let worst = { position: 0, difference: -1 };
  for (let position = 0; position < found.values.length; position++) {
    const a = found.values[position]!;
    const b = wanted.values[position]!;
    if (a === b || (equalNan && Number.isNaN(a) && Number.isNaN(b))) continue;
    const difference = distance(a, b);
    if (Number.isFinite(difference) && difference <= atol + (rtol * Math.abs(Number(b)) || 0)) continue;
    mismatches++;
    // A NaN counts as the greatest difference.
    if (!Number.isNaN(worst.difference) && !(difference <= worst.difference))
      worst = { position, difference };
  }
  if (mismatches === 0) return;
  const { position, difference } = worst;
  const index = formatShape(indexOf(position, found.shape ?? shapeOf(wanted)));
  fail(
    `${mismatches} of ${found.values.length} values are not close (atol ${atol}, rtol ${rtol}). The greatest ` +
      `difference is ${difference} at ${index}: expected ${wanted.values[position]}, but got ${found.values[position]}.`,
  );
}
