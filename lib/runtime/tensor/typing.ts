/** How a tensor's dtype follows it through TypeScript's types. Nothing here exists at run time. */
import type { DType } from "./dtype.js";
import type { NestedArray } from "./nested.js";

/**
 * The dtype of a plain `Tensor`, which only the running program knows. It is `any` so that such a tensor, as a
 * kernel returns it, can be assigned to a variable of any tensor type.
 */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
export type AnyDType = any;

/** The dtype of a new tensor, from its arguments and never from the variable that it is assigned to. */
export type Inferred<D extends DType> = DType extends D ? AnyDType : NoInfer<D>;

/** The type of `tensor.dtype`. It is `D` itself, but `DType` where that is `any`. */
export type NameOf<D extends DType> = { [Name in DType]: D extends Name ? Name : never }[DType];

interface ArrayTypes {
  float64: Float64Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint8: Uint8Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
}

/** What `toArray` gives for a dtype. */
export type ArrayOf<D extends DType> =
  | { [Name in keyof ArrayTypes]: D extends Name ? ArrayTypes[Name] : never }[keyof ArrayTypes]
  | (D extends keyof ArrayTypes ? never : D extends "bool" ? Uint8Array : Float32Array);

/** What `item` gives for a dtype. */
export type ScalarOf<D extends DType> = D extends "bool"
  ? boolean
  : D extends "int64" | "uint64"
    ? bigint
    : number;

/** What `toList` gives: one level of arrays for each dimension. */
export type NestedList<Value> = Value | NestedList<Value>[];

type DTypeOfLeaf<Leaf> =
  | { [Name in keyof ArrayTypes]: Leaf extends ArrayTypes[Name] ? Name : never }[keyof ArrayTypes]
  | (Leaf extends number | Float32Array ? "float32" : never)
  | (Leaf extends bigint ? "int64" : never)
  | (Leaf extends boolean ? "bool" : never)
  | (Leaf extends Uint8ClampedArray ? "uint8" : never);

/** The values inside nested arrays. `Depth` stops the descent into a recursive type, such as `NestedArray`. */
type Leaves<Data, Depth extends unknown[] = []> = Data extends readonly (infer Item)[]
  ? Depth["length"] extends 8
    ? never
    : Leaves<Item, [...Depth, unknown]>
  : Data;

/** The dtype that `Tensor.from` gives this data when it is told none. */
export type DTypeOfData<Data> = NestedArray extends Data
  ? DType
  : [Leaves<Data>] extends [never]
    ? "float32"
    : DTypeOfLeaf<Leaves<Data>>;

/** The dtype of a `Tensor<D>` after `to(target)`. */
export type DTypeAfter<Target, D extends DType> = Target extends DType
  ? Target
  : Target extends { dtype: infer To extends DType }
    ? To
    : "dtype" extends keyof Target
      ? DType
      : D;
