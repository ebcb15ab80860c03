/** Turns the C++ types of a kernel's parameters into checks of its arguments. */
import { invalidArgument } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { wrongDevice } from "../../kernel/values.js";
import * as frame from "../../runtime/native/frame.js";
import { type DType, dtypeInfo } from "../../runtime/tensor/dtype.js";
import { isAligned, putTensor } from "../../runtime/tensor/internals.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { bytesOf } from "./module-image.js";

/** Checks one argument and writes it to the frame. `strided` lets a tensor have any layout. */
export type ArgumentWriter = (value: unknown, strided: boolean) => void;

const POINTER_BYTES = 8;

const SPELLINGS: Record<DType, readonly string[]> = {
  float64: ["double"],
  float32: ["float"],
  float16: ["__half", "half"],
  bfloat16: ["__nv_bfloat16", "nv_bfloat16"],
  float8_e4m3fn: ["__nv_fp8_e4m3"],
  float8_e5m2: ["__nv_fp8_e5m2"],
  int8: ["char", "signed char", "int8_t"],
  int16: ["short", "int16_t"],
  int32: ["int", "int32_t"],
  int64: ["long", "long long", "int64_t", "ptrdiff_t"],
  uint8: ["unsigned char", "uint8_t"],
  uint16: ["unsigned short", "uint16_t"],
  uint32: ["unsigned int", "unsigned", "uint32_t"],
  uint64: ["unsigned long", "unsigned long long", "uint64_t", "size_t"],
  bool: ["bool"],
};
const DTYPE_OF = new Map(
  Object.entries(SPELLINGS).flatMap(([dtype, names]) =>
    names.map((name) => [name, dtypeInfo(dtype)] as const),
  ),
);

/** Pointers to these are how C++ says "any memory". */
const BYTE_TYPES = ["char", "unsigned char", "uint8_t"];

/** The alignment of CUDA's vector types, such as float4. A misaligned access would lose the context. */
function vectorAlignment(type: string): number {
  const [, element = "", count] = /^u?(\w+?)([24])$/.exec(type) ?? [];
  const bytes = DTYPE_OF.get(element === "longlong" ? "long" : element)?.bytes;
  return bytes ? Math.min(bytes * Number(count), 16) : 1;
}

/** Splits a parameter list at the commas that are outside all brackets. */
export function splitParameters(list: string): string[] {
  const types = [""];
  let depth = 0;
  for (const character of list) {
    if ("<([{".includes(character)) depth++;
    else if (">)]}".includes(character)) depth--;
    if (character === "," && depth === 0) types.push("");
    else types[types.length - 1] += character;
  }
  return /^\s*(void)?\s*$/.test(list) ? [] : types.map((type) => type.trim());
}

/** Takes apart a demangled kernel, such as `void scale<float>(float*, int)`. A C name has no parameters. */
export function splitPrototype(prototype: string): { name: string; parameters?: string } {
  if (!prototype.endsWith(")")) return { name: prototype };
  let open = prototype.length - 1;
  for (let depth = 1; depth > 0 && open > 0;) {
    const character = prototype[--open];
    depth += Number(character === ")") - Number(character === "(");
  }
  const name = prototype.slice(0, open).replace(/^void |\(anonymous namespace\)::/g, "");
  return { name, parameters: prototype.slice(open + 1, -1) };
}

function bareType(type: string): string {
  return type
    .replace(/\b(const|volatile|__restrict__|__grid_constant__)\b/g, "")
    .replace(/\s+/g, " ")
    .trim();
}

/** Drops the name from a declaration, so that a parameter list can be pasted from the source. */
export function withoutName(declaration: string): string {
  const type = declaration.replace(/\b\w+$/, "").trim();
  const isNamed =
    !DTYPE_OF.has(bareType(declaration)) && (type.includes("*") || DTYPE_OF.has(bareType(type)));
  return isNamed ? type : declaration;
}

function pointerWriter(pointee: string, label: string, device: number): ArgumentWriter {
  const element = bareType(pointee);
  const dtype = BYTE_TYPES.includes(element) ? undefined : DTYPE_OF.get(element);
  const alignment = vectorAlignment(element);
  const writes = element.includes("*") || !/\bconst\b/.test(pointee);
  return (value, strided) => {
    if (value === null) return frame.putInt(0);
    if (!(value instanceof Tensor)) throw invalidArgument(label, "a Tensor or null", value);
    const { layout } = value;
    if (layout.device !== device) throw wrongDevice(label, value, device);
    if (dtype && layout.dtype !== dtype) {
      throw new KernelError(
        "DTYPE_MISMATCH",
        `${label} must be ${dtype.name}, but got ${value.toString()}. Convert it with \`to\`, or reinterpret it with \`bitcast\`.`,
      );
    }
    if (!layout.isContiguous && !strided) {
      throw new KernelError(
        "LAYOUT_MISMATCH",
        `${label} is not contiguous, and the kernel gets only its address. Pass \`.contiguous()\`, ` +
          "or launch with `strided: true` if the kernel is told the strides.",
      );
    }
    if (alignment > 1 && !isAligned(value, alignment)) {
      throw new KernelError(
        "LAYOUT_MISMATCH",
        `${label} must start at a multiple of ${alignment} bytes. Pass \`.clone()\`.`,
      );
    }
    putTensor(value, writes);
  };
}

function bytesWriter(size: number, label: string, expected: string): ArgumentWriter {
  const words = new BigInt64Array(Math.ceil(size / 8));
  const bytes = bytesOf(words);
  return (value) => {
    if (!ArrayBuffer.isView(value) || value.byteLength !== size)
      throw invalidArgument(label, expected, value);
    bytes.set(bytesOf(value));
    frame.putList(words.length);
    for (const word of words) frame.putInt(word);
  };
}

function integerWriter(size: number, signed: boolean, label: string): ArgumentWriter {
  const count = 1n << BigInt(8 * size);
  const [low, high] = signed ? [-count / 2n, count / 2n - 1n] : [0n, count - 1n];
  const [lowNumber, highNumber] = [Number(low), Number(high)];
  return (value) => {
    const fits =
      typeof value === "number"
        ? Number.isSafeInteger(value) && value >= lowNumber && value <= highNumber
        : typeof value === "bigint" && value >= low && value <= high;
    if (!fits) throw invalidArgument(label, `an integer from ${low} to ${high}`, value);
    frame.putInt(value as number | bigint);
  };
}

/** Of a parameter whose size is all that is known: a number could be an integer or a float, so none is taken. */
function untypedWriter(size: number, label: string, device: number): ArgumentWriter {
  const pointer = size === POINTER_BYTES ? pointerWriter("void", label, device) : undefined;
  const expected =
    `${pointer ? "a Tensor or " : ""}a typed array of ${size} bytes (to pass plain numbers, ` +
    'give the types, as in getFunction(name, "float*, float, int"))';
  const bytes = bytesWriter(size, label, expected);
  return (value, strided) =>
    (pointer && (value instanceof Tensor || value === null) ? pointer : bytes)(value, strided);
}

/** `size` comes from the binary, `type` from the compiler or from the caller. */
export function argumentWriter(
  type: string | undefined,
  size: number,
  label: string,
  device: number,
): ArgumentWriter {
  if (type === undefined) return untypedWriter(size, label, device);
  const bare = bareType(type);
  const dtype = DTYPE_OF.get(bare);
  const typeSize = bare.endsWith("*") ? POINTER_BYTES : (dtype?.bytes ?? size);
  if (typeSize !== size) {
    throw new KernelError(
      "INVALID_ARGUMENT",
      `${label} has ${size} bytes in the module, but that type has ${typeSize}.`,
    );
  }
  if (bare.endsWith("*")) return pointerWriter(type.slice(0, type.lastIndexOf("*")), label, device);
  if (/^[^<]*\(\*\) ?\[/.test(bare)) return pointerWriter("void", label, device); // to an array
  if (!dtype || (dtype.isFloat && size < 4))
    return bytesWriter(size, label, `a typed array of its ${size} bytes`);

  const refuse = (expected: string, value: unknown) => {
    throw invalidArgument(label, expected, value);
  };
  if (dtype.isFloat)
    return (value) => (typeof value === "number" ? frame.putFloat(value) : refuse("a number", value));
  if (dtype.name !== "bool") return integerWriter(size, dtype.name.startsWith("int"), label);
  return (value) => (typeof value === "boolean" ? frame.putBool(value) : refuse("true or false", value));
}
