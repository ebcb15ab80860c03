/** Values together with their dtypes, and the conversions between dtypes. */
import { KernelError } from "../../../base/errors.js";
import { dtypeInfo, type DTypeInfo } from "../../../runtime/tensor/dtype.js";
import { isUnsigned, WEIGHT, type Operand } from "../../common/promotion.js";
import { isFloatType, laneTypeOf, Program, type Formula, type LaneType, type Value } from "./program.js";

export const BOOL = dtypeInfo("bool");

/** An argument or an intermediate result. A bool is a predicate, and a 16-bit float is an f32. */
export interface Term extends Operand {
  /** A number arrives as the float type that is `wanted`, if one is. A tensor's element has one type only. */
  read(wanted?: LaneType): Value;
  /** Of a number: makes each call refuse a value that this integer dtype cannot hold. */
  mustFit?(dtype: DTypeInfo): void;
}

/** Builds the result of one op, or of a chain of them, from its arguments. */
export type Lowering = (terms: Term[], program: Program) => Term;

function numberTerm(program: Program, argument: number, operand: Operand): Term {
  const own = operand.dtype.isFloat ? "f64" : "s64";
  return {
    ...operand,
    read: (wanted = own) => program.number(argument, isFloatType(wanted) ? wanted : own),
    mustFit: (dtype) => void program.bounded.push({ argument, dtype }),
  };
}

function tensorTerm(op: string, program: Program, argument: number, operand: Operand): Term {
  checkSupported(op, operand.dtype);
  const loaded = program.input(argument, operand.dtype);
  const value = operand.dtype === BOOL ? loaded.ne(0) : loaded;
  return { ...operand, read: () => value };
}

export function checkSupported(op: string, dtype: DTypeInfo): void {
  if (!dtype.isFloat || dtype.bytes > 1) return;
  throw new KernelError(
    "DTYPE_MISMATCH",
    `${op} does not compute in ${dtype.name}. Use a wider float, and convert with \`.to(dtype)\`.`,
  );
}

/** A predicate as 0 or 1. Anything else stays as it is. */
export const numeric = (value: Value): Value =>
  value.type === "pred" ? value.select(value.program.constant("s32", 1), 0) : value;

/** Brings a value of `dtype`'s lane type into its range: a bool is whether it is nonzero, and an integer wraps. */
export function wrap(value: Value, dtype: DTypeInfo): Value {
  if (dtype === BOOL) return value.type === "pred" ? value : value.ne(0);
  if (dtype.isFloat || dtype.bytes === 8 || dtype.name === "int32") return value;
  const bits = dtype.bytes * 8;
  return isUnsigned(dtype) ? value.and(2 ** bits - 1) : value.shl(32 - bits).shr(32 - bits);
}

/** As `Tensor.to`: truncates, takes NaN as 0, and saturates at 64 bits. */
function floatToInteger(value: Value, type: LaneType): Value {
  const number = value.ne(value).select(0, value);
  const signed = number.convert("s64").convert(type);
  return type === "u64" ? number.lt(0).select(signed, number.convert("u64")) : signed;
}

/** The term as `dtype`, except that a 16-bit float keeps the precision of an f32. */
export function widen(term: Term, dtype: DTypeInfo): Value {
  const type = laneTypeOf(dtype);
  const value = term.read(type);
  if (term.dtype === dtype && term.weight !== WEIGHT.number) return value;
  if (dtype === BOOL) return wrap(value, BOOL);
  const truncates = isFloatType(value.type) && !dtype.isFloat;
  return wrap(truncates ? floatToInteger(value, type) : numeric(value).convert(type), dtype);
}

export const roundTo = (value: Value, { name }: DTypeInfo): Value =>
  name === "float16" ? value.roundToFloat16() : name === "bfloat16" ? value.roundToBfloat16() : value;

/** The term as `dtype`. */
export const cast = (term: Term, dtype: DTypeInfo): Value =>
  term.dtype === dtype ? widen(term, dtype) : roundTo(widen(term, dtype), dtype);

/** The result of an op on `operands`. It has no dimensions unless one of them has. */
export function resultOf(operands: readonly Operand[], dtype: DTypeInfo, value: Value): Term {
  const hasDimensions = operands.some(({ weight }) => weight === WEIGHT.tensor);
  return { dtype, weight: hasDimensions ? WEIGHT.tensor : WEIGHT.zeroDimensional, read: () => value };
}

export function buildFormula(op: string, lower: Lowering, operands: readonly Operand[]): Formula {
  const program = new Program();
  const terms = operands.map((operand, i) =>
    operand.weight === WEIGHT.number ? numberTerm(program, i, operand) : tensorTerm(op, program, i, operand),
  );
  const result = lower(terms, program);
  return { program, result: numeric(widen(result, result.dtype)), dtype: result.dtype };
}
