/** Turns a schema's types into those of signatures, and into the type codes of `binding/abi/torch/slots.h`. */
import type { ValueType } from "../../kernel/library.js";
import type { Parameter } from "../../kernel/signature.js";
import { torchNative } from "./native.js";
import type { SchemaArgument, SchemaType, SchemaValue } from "./schema.js";

const UNSUPPORTED = "x";

const NAMED_TYPES = new Map<string, readonly [code: string, type: Parameter["type"]]>([
  ["Tensor", ["T", "tensor"]],
  ["int", ["i", "int"]],
  ["SymInt", ["i", "int"]],
  ["DeviceIndex", ["i", "int"]],
  ["float", ["f", "float"]],
  ["bool", ["b", "bool"]],
  ["str", ["s", "string"]],
  ["ScalarType", ["d", "dtype"]],
  ["Device", ["D", "device"]],
  ["Layout", ["l", "string"]],
  ["MemoryFormat", ["m", "string"]],
]);

/** The words that a schema may use as defaults, and the numbers that torch reads them as. */
const WORDS = new Map<unknown, number>(
  Object.entries({ float: 6, long: 4, complex: 9, strided: 0, contiguous_format: 0, Mean: 1 }),
);

export function typeCode(type: SchemaType): string {
  if (type.kind === "named") return NAMED_TYPES.get(type.name)?.[0] ?? UNSUPPORTED;
  return (type.kind === "list" ? "[" : "?") + typeCode(type.of);
}

/** An optional of any type can be passed, as null. */
export const canPass = (type: SchemaType): boolean => type.kind === "optional" || canReturn(type);
export const canReturn = (type: SchemaType): boolean => !typeCode(type).endsWith(UNSUPPORTED);

/** A type that signatures have no word for, such as `Tensor?[]`, is left open and checked by the addon. */
export function valueType(type: SchemaType): ValueType {
  const optional = type.kind === "optional";
  const inner = optional ? type.of : type;
  const list = inner.kind === "list";
  const item = list ? inner.of : inner;
  return { type: item.kind === "named" ? NAMED_TYPES.get(item.name)?.[1] : undefined, list, optional };
}

function defaultOf(code: string, value: SchemaValue | undefined): unknown {
  if (value === undefined || value === null || !/^\??[idlm]$/.test(code)) return value;
  const number = WORDS.get(value) ?? value;
  return code.endsWith("i") || typeof number !== "number"
    ? number
    : torchNative().torchMemberName(code.at(-1)!, number);
}

export function toParameter({ name, type, mutable, default: fallback }: SchemaArgument): Parameter {
  return {
    name,
    ...valueType(type),
    default: defaultOf(typeCode(type), fallback),
    ...(mutable && { role: "inout" }),
  };
}
