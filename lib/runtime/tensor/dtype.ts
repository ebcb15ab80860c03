import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { DLPACK_CODES, DTYPE_BITS_SHIFT } from "../native/shared-constants.js";

export type TypedArray =
  | Float64Array
  | Float32Array
  | Int8Array
  | Int16Array
  | Int32Array
  | BigInt64Array
  | Uint8Array
  | Uint16Array
  | Uint32Array
  | BigUint64Array;

// DLPack's type code, bytes, the array that holds the values, and the name in safetensors files.
const TABLE = {
  float64: ["kDLFloat", 8, Float64Array, "F64"],
  float32: ["kDLFloat", 4, Float32Array, "F32"],
  float16: ["kDLFloat", 2, Float32Array, "F16"],
  bfloat16: ["kDLBfloat", 2, Float32Array, "BF16"],
  float8_e4m3fn: ["kDLFloat8_e4m3fn", 1, Float32Array, "F8_E4M3"],
  float8_e5m2: ["kDLFloat8_e5m2", 1, Float32Array, "F8_E5M2"],
  int8: ["kDLInt", 1, Int8Array, "I8"],
  int16: ["kDLInt", 2, Int16Array, "I16"],
  int32: ["kDLInt", 4, Int32Array, "I32"],
  int64: ["kDLInt", 8, BigInt64Array, "I64"],
  uint8: ["kDLUInt", 1, Uint8Array, "U8"],
  uint16: ["kDLUInt", 2, Uint16Array, "U16"],
  uint32: ["kDLUInt", 4, Uint32Array, "U32"],
  uint64: ["kDLUInt", 8, BigUint64Array, "U64"],
  bool: ["kDLBool", 1, Uint8Array, "BOOL"],
} as const;

export type DType = keyof typeof TABLE;

export interface DTypeInfo {
  readonly name: DType;
  /** DLPack's code and bit count in one number, which is how the addon takes a dtype. */
  readonly key: number;
  readonly bytes: number;
  readonly isFloat: boolean;
  /** What `toArray` gives. */
  readonly Array: {
    new (length: number): TypedArray;
    new (buffer: ArrayBuffer): TypedArray;
    name: string;
    BYTES_PER_ELEMENT: number;
  };
  readonly safetensorsName: string;
}

export const DTYPES: ReadonlyMap<DType, DTypeInfo> = new Map(
  Object.entries(TABLE).map(([entry, [code, bytes, Array, safetensorsName]]) => {
    const name = entry as DType;
    const isFloat = name.includes("float");
    const key = DLPACK_CODES[code] | ((bytes * 8) << DTYPE_BITS_SHIFT);
    return [name, { name, key, bytes, isFloat, Array, safetensorsName }];
  }),
);

export function dtypeInfo(name: unknown, argument = "dtype"): DTypeInfo {
  const info = DTYPES.get(name as DType);
  if (!info) throw invalidArgument(argument, `one of ${[...DTYPES.keys()].join(", ")}`, name);
  return info;
}

/** The dtype whose bytes fill `dtype.Array`: itself, or float32 for the small floats. */
export const arrayDType = (dtype: DTypeInfo): DTypeInfo =>
  dtype.isFloat && dtype.bytes < 4 ? dtypeInfo("float32") : dtype;

const BY_KEY = new Map([...DTYPES.values()].map((info) => [info.key, info]));

export function dtypeOfKey(key: number): DTypeInfo {
  const info = BY_KEY.get(key);
  if (info) return info;
  throw new KernelError(
    "DTYPE_MISMATCH",
    `DLPack type code ${key % (1 << DTYPE_BITS_SHIFT)} with ${key >> DTYPE_BITS_SHIFT} bits is not a supported dtype.`,
  );
}

// By name rather than class, which differs between vm contexts. Not every Node has Float16Array.
const BY_ARRAY_NAME = new Map<unknown, DTypeInfo>([
  ...[...DTYPES.values()]
    .filter((info) => info.bytes === info.Array.BYTES_PER_ELEMENT && info.name !== "bool")
    .map((info) => [info.Array.name, info] as const),
  ["Uint8ClampedArray", dtypeInfo("uint8")],
  ["Float16Array", dtypeInfo("float16")],
]);

/** The dtype of a typed array's elements; undefined for anything else. */
export function dtypeOfArray(value: unknown): DTypeInfo | undefined {
  return ArrayBuffer.isView(value) ? BY_ARRAY_NAME.get((value as TypedArray)[Symbol.toStringTag]) : undefined;
}
