/**
 * What an elementwise op computes for one element, as a list of primitive instructions in SSA form.
 *
 * Each formula, `exp` and `erf` included, is written once against `Value`. The GPU back end turns the list into PTX
 * and the CPU back end interprets it, so those two know only the primitives.
 */
import type { LANE_TYPES, OPCODES } from "../../../runtime/native/kernel-constants.js";
import type { DTypeInfo } from "../../../runtime/tensor/dtype.js";

/** `pred` is the result of a comparison. */
export type LaneType = keyof typeof LANE_TYPES | "pred";
export type Primitive = Exclude<
  keyof typeof OPCODES,
  "constant" | "number" | "load" | "store" | "skipUnless"
>;

/** A plain number takes the type of the value that it meets. */
export type ValueLike = Value | number | bigint;

export type Instruction =
  | { readonly op: Primitive; readonly result: Value; readonly operands: readonly Value[] }
  /** The next `length` instructions matter only to elements for which the operand holds. */
  | { readonly op: "skipUnless"; readonly operands: readonly [Value]; length: number };

export const isFloatType = (type: LaneType): boolean => type === "f32" || type === "f64";
export const isWide = (type: LaneType): boolean => type.endsWith("64");

/** The type that holds an element of this dtype once it is loaded. A bool loads as its byte. */
export function laneTypeOf({ name, isFloat, bytes }: DTypeInfo): LaneType {
  if (isFloat) return bytes === 8 ? "f64" : "f32";
  return name === "uint64" ? "u64" : name === "int64" || name === "uint32" ? "s64" : "s32";
}

/** One SSA value. Each method appends an instruction. Floats round to nearest even, and integers wrap. */
export class Value {
  constructor(
    readonly program: Program,
    readonly type: LaneType,
    readonly id: number,
  ) {}

  /** `value` as a constant of this value's type. */
  like(value: ValueLike): Value {
    return value instanceof Value ? value : this.program.constant(this.type, value);
  }

  #apply(op: Primitive, others: ValueLike[] = [], type = this.type): Value {
    return this.program.append(op, type, [this, ...others.map((other) => this.like(other))]);
  }

  add = (other: ValueLike) => this.#apply("add", [other]);
  sub = (other: ValueLike) => this.#apply("sub", [other]);
  mul = (other: ValueLike) => this.#apply("mul", [other]);
  /** Integers truncate. The formula keeps an integer divisor from being 0, or -1 for a signed type. */
  div = (other: ValueLike) => this.#apply("div", [other]);
  /** The exact remainder of a truncating division, as C's `fmod` and `%`. The divisor is as for `div`. */
  rem = (other: ValueLike) => this.#apply("rem", [other]);
  neg = () => this.#apply("neg");
  abs = () => this.#apply("abs");

  eq = (other: ValueLike) => this.#apply("eq", [other], "pred");
  /** The only comparison that holds for NaN. */
  ne = (other: ValueLike) => this.#apply("ne", [other], "pred");
  lt = (other: ValueLike) => this.#apply("lt", [other], "pred");
  le = (other: ValueLike) => this.#apply("le", [other], "pred");
  gt = (other: ValueLike) => this.like(other).lt(this);
  ge = (other: ValueLike) => this.like(other).le(this);

  // For integers and predicates.
  and = (other: ValueLike) => this.#apply("and", [other]);
  or = (other: ValueLike) => this.#apply("or", [other]);
  xor = (other: ValueLike) => this.#apply("xor", [other]);
  not = () => this.xor(this.type === "pred" ? 1 : -1);

  // For integers.
  shl = (bits: number) => this.#apply("shl", [bits]);
  /** Keeps the sign of a signed type. */
  shr = (bits: number) => this.#apply("shr", [bits]);
  /** Reads the exponent as unsigned. */
  power = (exponent: ValueLike) => this.#apply("power", [exponent]);

  // For floats.
  /** `this * factor + term`, rounded once. */
  fma = (factor: ValueLike, term: ValueLike) => this.#apply("fma", [factor, term]);
  sqrt = () => this.#apply("sqrt");
  floor = () => this.#apply("floor");
  ceil = () => this.#apply("ceil");
  trunc = () => this.#apply("trunc");
  /** To the nearest integer, halves to even. */
  round = () => this.#apply("round");

  // For f32. The quick ones are one GPU instruction each: good to 2 ulp, with subnormal numbers taken as zero.
  quickExp2 = () => this.#apply("quickExp2");
  quickReciprocal = () => this.#apply("quickReciprocal");
  roundToFloat16 = () => this.#apply("roundToFloat16");
  roundToBfloat16 = () => this.#apply("roundToBfloat16");

  /** Between types other than `pred`. A float becomes an integer by truncation and saturation, and is not NaN. */
  convert = (type: LaneType) => (type === this.type ? this : this.#apply("convert", [], type));
  bitcast = (type: LaneType) => this.#apply("bitcast", [], type);

  /** Of a predicate. At least one of the two is a `Value`, and neither is a predicate. */
  select(ifTrue: ValueLike, ifFalse: ValueLike): Value {
    const model = ifTrue instanceof Value ? ifTrue : (ifFalse as Value);
    return this.#apply("select", [model.like(ifTrue), model.like(ifFalse)], model.type);
  }

  /** As `select` on each pair, but `ifTrue` is computed only where it is needed. For a costly or rare case. */
  branch<Values extends Value[]>(ifTrue: () => [...Values], ifFalse: [...Values]): Values {
    const { instructions } = this.program;
    const skip: Instruction = { op: "skipUnless", operands: [this], length: 0 };
    const start = instructions.push(skip);
    const values = ifTrue();
    skip.length = instructions.length - start;
    return values.map((value, i) => this.select(value, ifFalse[i])) as Values;
  }
}

const scratch = new DataView(new ArrayBuffer(8));

/** The bits of a number in a type, as an unsigned integer. */
export function bitsOf(type: LaneType, value: number | bigint): bigint {
  if (!isFloatType(type)) return BigInt.asUintN(isWide(type) ? 64 : 32, BigInt(value));
  if (type === "f32") scratch.setFloat32(0, Number(value));
  else scratch.setFloat64(0, Number(value));
  return type === "f32" ? BigInt(scratch.getUint32(0)) : scratch.getBigUint64(0);
}

export class Program {
  /** The call's tensors, each with its position among the arguments. */
  readonly inputs: { readonly argument: number; readonly dtype: DTypeInfo; readonly value: Value }[] = [];
  /** The call's numbers. They arrive with each launch, so their values are no part of the compiled code. */
  readonly numbers: { readonly argument: number; readonly value: Value }[] = [];
  /** The numbers that must be within an integer dtype's range. Any other number wraps. */
  readonly bounded: { readonly argument: number; readonly dtype: DTypeInfo }[] = [];
  /** The formulas' own numbers, with their bits. */
  readonly constants = new Map<Value, bigint>();
  readonly instructions: Instruction[] = [];
  readonly #constantsByKey = new Map<string, Value>();
  #valueCount = 0;

  #newValue(type: LaneType): Value {
    return new Value(this, type, this.#valueCount++);
  }

  input(argument: number, dtype: DTypeInfo): Value {
    const value = this.#newValue(laneTypeOf(dtype));
    this.inputs.push({ argument, dtype, value });
    return value;
  }

  number(argument: number, type: LaneType): Value {
    const known = this.numbers.find((number) => number.argument === argument && number.value.type === type);
    if (known) return known.value;
    const value = this.#newValue(type);
    this.numbers.push({ argument, value });
    return value;
  }

  constant(type: LaneType, number: number | bigint): Value {
    const bits = bitsOf(type, number);
    const key = `${type} ${bits}`;
    const value = this.#constantsByKey.get(key) ?? this.#newValue(type);
    this.#constantsByKey.set(key, value);
    this.constants.set(value, bits);
    return value;
  }

  /** The element's position in a result of one dimension. */
  index(): Value {
    return this.append("index", "s64", []);
  }

  append(op: Primitive, type: LaneType, operands: readonly Value[]): Value {
    const result = this.#newValue(type);
    this.instructions.push({ op, result, operands });
    return result;
  }
}

/** A finished program: `result` is stored as `dtype`. */
export interface Formula {
  readonly program: Program;
  readonly result: Value;
  readonly dtype: DTypeInfo;
}
