/** The PTX for each primitive of an elementwise program. */
import { bitsOf, isFloatType, isWide, type LaneType, type Primitive } from "../program/program.js";
import type { PtxWriter } from "./ptx-writer.js";

/** The untyped PTX type of the same width. */
export const bitTypeOf = (type: LaneType): string => (type === "pred" ? type : isWide(type) ? "b64" : "b32");

export function literalOf(type: LaneType, bits: bigint): string {
  const digits = bits.toString(16).padStart(isWide(type) ? 16 : 8, "0");
  return (type === "f32" ? "0f" : type === "f64" ? "0d" : "0x") + digits;
}

/** The bits of the nearest float16 or bfloat16, in the low half of a 32-bit register. */
export function narrow(ptx: PtxWriter, format: "f16" | "bf16", value: string): string {
  if (format === "f16" || ptx.sm >= 80)
    return ptx.compute("b32", "cvt.u32.u16", ptx.compute("b16", `cvt.rn.${format}.f32`, value));
  // Turing has no bfloat16 instructions. Adding just under half a unit, plus the last kept bit, rounds to even.
  const bits = ptx.compute("b32", "mov.b32", value);
  const half = ptx.compute("b32", "add.u32", ptx.compute("b32", "bfe.u32", bits, 16, 1), 0x7fff);
  const rounded = ptx.compute("b32", "shr.u32", ptx.compute("b32", "add.u32", bits, half), 16);
  return ptx.compute("b32", "selp.b32", 0x7fff, rounded, ptx.compute("pred", "setp.nan.f32", value, value));
}

/** The f32 that equals the float16 or bfloat16 in the low or the high half of a 32-bit register. */
export function expand(ptx: PtxWriter, format: "f16" | "bf16", word: string, high = false): string {
  if (format === "bf16") {
    const bits = high
      ? ptx.compute("b32", "and.b32", word, "0xffff0000")
      : ptx.compute("b32", "shl.b32", word, 16);
    return ptx.compute("f32", "mov.b32", bits);
  }
  const halves = [ptx.register("b16"), ptx.register("b16")];
  ptx.emit("mov.b32", `{${halves.join(", ")}}`, word);
  return ptx.compute("f32", "cvt.f32.f16", halves[+high]!);
}

/** Long division in binary. Each subtraction is exact, since the multiple is at least half of what is left. */
function floatRemainder(ptx: PtxWriter, type: LaneType, a: string, b: string): string {
  const literal = (value: number) => literalOf(type, bitsOf(type, value));
  const test = (comparison: string, x: string, y: string) =>
    ptx.compute("pred", `setp.${comparison}.${type}`, x, y);
  const [rest, divisor, multiple] = [a, b, b].map((x) => ptx.compute(type, `abs.${type}`, x)) as [
    string,
    string,
    string,
  ];
  const scale = (factor: number) => ptx.emit(`mul.rn.${type}`, multiple, multiple, literal(factor));
  const isFinite = test("lt", rest, literal(Infinity));
  const isDefined = ptx.compute("pred", "and.pred", isFinite, test("gt", divisor, literal(0)));
  const divide = () => {
    ptx.loopWhile(
      () => test("le", ptx.compute(type, `add.rn.${type}`, multiple, multiple), rest),
      () => scale(2),
    );
    ptx.loopWhile(
      () => test("ge", rest, divisor),
      () => {
        ptx.emit(`@${test("ge", rest, multiple)} sub.rn.${type}`, rest, rest, multiple);
        scale(0.5);
      },
    );
  };
  ptx.when(isDefined, divide, () => ptx.emit(`mov.${type}`, rest, literal(NaN)));
  return ptx.compute(type, `copysign.${type}`, a, rest);
}

/** By repeated squaring. */
function integerPower(ptx: PtxWriter, type: LaneType, base: string, exponent: string): string {
  const bits = bitTypeOf(type);
  const copy = (value: string) => ptx.compute(type, `mov.${type}`, value);
  const [result, square, left] = [copy("1"), copy(base), copy(exponent)];
  const isNonzero = (value: string) => ptx.compute("pred", `setp.ne.${type}`, value, 0);
  ptx.loopWhile(
    () => isNonzero(left),
    () => {
      ptx.emit(
        `@${isNonzero(ptx.compute(type, `and.${bits}`, left, 1))} mul.lo.${type}`,
        result,
        result,
        square,
      );
      ptx.emit(`mul.lo.${type}`, square, square, square);
      ptx.emit(`shr.${bits}`, left, left, 1);
    },
  );
  return result;
}

function roundingOfConversion(to: LaneType, from: LaneType): string {
  if (!isFloatType(to)) return isFloatType(from) ? ".rzi" : "";
  return from === "f32" ? "" : ".rn";
}

const TO_INTEGER = { floor: "rmi", ceil: "rpi", trunc: "rzi", round: "rni" };

/** Emits one primitive, and gives its result's register. `type` is the result's and `from` the first operand's. */
export function emitPrimitive(
  ptx: PtxWriter,
  op: Exclude<Primitive, "index">,
  type: LaneType,
  from: LaneType,
  operands: string[],
): string {
  const [a, b, c] = operands as [string, string, string];
  const single = (instruction: string) => ptx.compute(type, instruction, ...operands);
  const isFloat = isFloatType(from);
  switch (op) {
    // An explicit rounding mode keeps ptxas from fusing a product into a sum, so the bits match the CPU's.
    case "add":
    case "sub":
    case "div":
    case "fma":
    case "sqrt":
      return single(`${op}${isFloat ? ".rn" : ""}.${type}`);
    case "mul":
      return single(`mul.${isFloat ? "rn" : "lo"}.${type}`);
    case "rem":
      return floatRemainder(ptx, type, a, b);
    case "power":
      return integerPower(ptx, type, a, b);
    case "neg":
      return single(`neg.${type === "u64" ? "s64" : type}`);
    case "abs":
      return type === "u64" ? a : single(`abs.${type}`);
    case "eq":
    case "lt":
    case "le":
      return single(`setp.${op}.${from}`);
    case "ne":
      return single(`setp.${isFloat ? "neu" : "ne"}.${from}`);
    case "and":
    case "or":
    case "xor":
      return single(`${op}.${bitTypeOf(type)}`);
    case "shl":
    case "shr": {
      const count = isWide(type) ? ptx.compute("u32", "cvt.u32.u64", b) : b;
      return ptx.compute(type, op === "shl" ? `shl.${bitTypeOf(type)}` : `shr.${type}`, a, count);
    }
    case "floor":
    case "ceil":
    case "trunc":
    case "round":
      return single(`cvt.${TO_INTEGER[op]}.${type}.${type}`);
    case "select":
      return ptx.compute(type, `selp.${type}`, b, c, a);
    case "convert":
      return single(`cvt${roundingOfConversion(type, from)}.${type}.${from}`);
    case "bitcast":
      return single(`mov.${bitTypeOf(type)}`);
    case "quickExp2":
      return single("ex2.approx.ftz.f32");
    case "quickReciprocal":
      return single("rcp.approx.ftz.f32");
    case "roundToFloat16":
      return expand(ptx, "f16", narrow(ptx, "f16", a));
    case "roundToBfloat16":
      return expand(ptx, "bf16", narrow(ptx, "bf16", a));
  }
}
