/** Assembles a formula for the interpreter in cuda/ops/elementwise. */
import { native, type Callable } from "../../../runtime/native/binding.js";
import { LANE_TYPES, OPCODES } from "../../../runtime/native/kernel-constants.js";
import type { Formula, Value } from "../program/program.js";
import type { Launch } from "./launch.js";
import { inTiles, type Walk } from "./walk.js";

/** The interpreter keeps a predicate as 0 or 1. */
const typeOf = ({ type }: Value) => LANE_TYPES[type === "pred" ? "s32" : type];

/** Gives six integers for each instruction, which are the fields of `Instruction` in interpreter.h. */
function assemble({ program, result }: Formula): Int32Array {
  const { constants, numbers, inputs, instructions } = program;
  const code: number[] = [];
  const registers = new Map<Value, number>();
  const free: number[] = [];
  let registerCount = 0;
  const define = (value: Value) => registers.set(value, free.pop() ?? registerCount++).get(value)!;
  const emit = (op: keyof typeof OPCODES, typed: Value, target: number, [a = 0, b = 0, c = 0]: number[]) =>
    code.push(OPCODES[op], typeOf(typed), target, a, b, c);

  for (const [value, bits] of constants)
    emit("constant", value, define(value), [Number(bits & 0xffffffffn), Number(bits >> 32n)]);
  numbers.forEach(({ value }, i) => emit("number", value, define(value), [i]));
  const permanent = new Set([...registers.keys(), result]);
  inputs.forEach(({ value }, i) => emit("load", value, define(value), [i + 1]));

  // A register is reused after its last read, which keeps a long chain within the L1 cache.
  const lastRead = new Map(instructions.flatMap(({ operands }, at) => operands.map((value) => [value, at])));
  instructions.forEach((instruction, at) => {
    const { op, operands } = instruction;
    const sources = operands.map((value) => registers.get(value)!);
    if (op === "skipUnless") emit(op, operands[0], 0, [...sources, instruction.length]);
    else {
      if (op === "convert") sources.push(typeOf(operands[0]!));
      const typed = instruction.result.type === "pred" ? operands[0]! : instruction.result;
      emit(op, typed, define(instruction.result), sources);
    }
    for (const value of new Set(operands))
      if (lastRead.get(value) === at && !permanent.has(value)) free.push(registers.get(value)!);
  });
  emit("store", result, 0, [registers.get(result)!]);
  return Int32Array.from(code);
}

const interpreters = new WeakMap<Formula, Callable>();

export function planOnCpu(formula: Formula, plain: Walk): Launch {
  const walk = inTiles(plain, 64, 64);
  const call = interpreters.get(formula) ?? native().elementwiseInterpreter(assemble(formula));
  interpreters.set(formula, call);
  const sizes = walk.map(({ size }) => size);
  const layouts = [formula, ...formula.program.inputs].map(({ dtype }, i) => ({
    encoded: [dtype.key, walk.length, ...sizes, ...walk.map(({ strides }) => strides[i]!)],
  }));
  return { call, layouts, integers: [] };
}
