/** Encodes the header of a GGUF file. It checks nothing, so tests can write files that no real tool would. */
const ALIGNMENT = 32;

export type Value = string | boolean | number | Value[];

export interface TensorEntry {
  name: string;
  /** Outermost first. */
  shape: number[];
  /** ggml's number for it. */
  type: number;
  bytes: number;
}

const u32 = (value: number) => Buffer.from(Int32Array.of(value).buffer);
export const u64 = (value: number | bigint) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const string = (text: string) => Buffer.concat([u64(Buffer.byteLength(text)), Buffer.from(text)]);

/** The header and each tensor are padded to this length. */
export const paddedLength = (length: number) => Math.ceil(length / ALIGNMENT) * ALIGNMENT;

/** A value's type and bytes. An array of numbers is of float32 if any of them is not whole. */
function encode(value: Value, isFloat = !Number.isInteger(value)): [number, Buffer] {
  if (typeof value === "string") return [8, string(value)];
  if (typeof value === "boolean") return [7, Buffer.of(Number(value))];
  if (!Array.isArray(value))
    return isFloat ? [6, Buffer.from(Float32Array.of(value).buffer)] : [5, u32(value)];
  const hasFloats = !value.every(Number.isInteger);
  const items = value.map((item) => encode(item, hasFloats));
  return [9, Buffer.concat([u32(items[0]?.[0] ?? 8), u64(items.length), ...items.map(([, bytes]) => bytes)])];
}

/** The tensors are to follow in their order. A key that is undefined is left out. */
export function ggufHeader(keys: object, tensors: readonly TensorEntry[]): Buffer {
  const pairs = Object.entries(keys).filter(([, value]) => value !== undefined) as [string, Value][];
  const parts = [Buffer.from("GGUF"), u32(3), u64(tensors.length), u64(pairs.length)] as Buffer[];
  for (const [key, value] of pairs) {
    const [type, bytes] = encode(value);
    parts.push(string(key), u32(type), bytes);
  }
  let offset = 0;
  for (const { name, shape, type, bytes } of tensors) {
    parts.push(string(name), u32(shape.length), ...shape.toReversed().map(u64), u32(type), u64(offset));
    offset += paddedLength(bytes);
  }
  const header = Buffer.concat(parts);
  return Buffer.concat([header], paddedLength(header.length));
}
