import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { dtypeInfo, dtypeOfArray, type DTypeInfo, type TypedArray } from "./dtype.js";
import { assertShape, countElements, formatShape, MAX_DIMENSIONS, type Shape } from "./layout.js";

type Scalar = number | bigint | boolean;
export type NestedArray = Scalar | TypedArray | readonly NestedArray[];

const isRow = (value: unknown): value is ArrayLike<unknown> => Array.isArray(value) || !!dtypeOfArray(value);

const FLOAT32 = dtypeInfo("float32");

const defaultDType = (value: unknown): DTypeInfo =>
  typeof value === "bigint" ? dtypeInfo("int64") : typeof value === "boolean" ? dtypeInfo("bool") : FLOAT32;

/** Gives a function that converts one value for the array, refusing what an integer dtype cannot hold. */
function converter(dtype: DTypeInfo): (value: Scalar) => number | bigint {
  if (dtype.isFloat) return Number;
  if (dtype.name === "bool") return (value) => Number(Number(value) !== 0);
  const limit = 1n << BigInt(dtype.bytes * 8 - (dtype.name.startsWith("u") ? 0 : 1));
  const lowest = dtype.name.startsWith("u") ? 0n : -limit;
  return (value) => {
    const integer = typeof value === "boolean" ? Number(value) : value;
    if ((typeof integer === "number" && !Number.isInteger(integer)) || integer < lowest || integer >= limit) {
      throw invalidArgument(
        `A value of dtype ${dtype.name}`,
        `an integer from ${lowest} to ${limit - 1n}`,
        value,
      );
    }
    return dtype.bytes === 8 ? BigInt(integer) : Number(integer);
  };
}

const mixed = (dtype: DTypeInfo, value: Scalar) =>
  new KernelError(
    "INVALID_ARGUMENT",
    `The data mixes types: its first value makes it ${dtype.name}, which cannot hold ${value}. Give a \`dtype\`.`,
  );

/** Nested arrays as one typed array. Its element type differs from `dtype` only where no typed array has that. */
export function flatten(
  data: unknown,
  wanted?: DTypeInfo,
): { array: TypedArray; shape: Shape; dtype: DTypeInfo } {
  const shape: number[] = [];
  let first = data;
  let rowType: DTypeInfo | undefined;
  for (; isRow(first) && shape.length <= MAX_DIMENSIONS; first = first[0]) {
    shape.push(first.length);
    rowType = dtypeOfArray(first);
  }
  assertShape(shape);
  const dtype = wanted ?? rowType ?? defaultDType(first);
  // Through float64, so that a small float is rounded once.
  const array = new (dtype.isFloat && dtype.bytes < 4 ? Float64Array : dtype.Array)(countElements(shape));
  const convert = converter(dtype);

  let filled = 0;
  const visit = (value: unknown, depth: number, own?: DTypeInfo): void => {
    const length = isRow(value) ? value.length : undefined;
    if (length !== shape[depth]) {
      throw new KernelError(
        "SHAPE_MISMATCH",
        `The nested arrays are ragged: the first ones give shape ${formatShape(shape)}, but at depth ${depth} ` +
          `there is ${length === undefined ? "a single value" : `an array of ${length}`}.`,
      );
    }
    if (isRow(value)) {
      const itemType = dtypeOfArray(value);
      for (let i = 0; i < value.length; i++) visit(value[i], depth + 1, itemType);
    } else if (typeof value === "number" || typeof value === "bigint" || typeof value === "boolean") {
      array[filled] = convert(value);
      // A dtype that only the first value asked for must not change a value of another kind.
      const isForeign = !wanted && (own ?? defaultDType(value)) !== dtype;
      if (isForeign && array[filled] != value && !Object.is(array[filled], value)) throw mixed(dtype, value);
      filled++;
    } else {
      throw invalidArgument(
        "Tensor data",
        "a typed array, or nested arrays of numbers, BigInts or booleans",
        value,
      );
    }
  };
  visit(data, 0);
  return { array, shape, dtype };
}

/** The reverse of `flatten`: row-major values as nested arrays, or as one value if the shape is empty. */
export function nest(array: TypedArray, shape: Shape, dtype: DTypeInfo): NestedArray {
  let next = 0;
  const take = dtype.name === "bool" ? () => array[next++] !== 0 : () => array[next++]!;
  const level = (dim: number): NestedArray =>
    dim === shape.length ? take() : Array.from({ length: shape[dim]! }, () => level(dim + 1));
  return level(0);
}
