/**
 * Writes the PTX kernel of a formula.
 *
 * A thread loads its whole group (see groups.ts), computes, and then stores, so the output may be one of the inputs.
 * A full, aligned group moves as one vector for each tensor, and any other moves element by element. Sizes, strides
 * and the call's numbers are parameters, so one kernel serves every call of the same `KernelForm`.
 */
import type { DTypeInfo } from "../../../runtime/tensor/dtype.js";
import type { Formula, Value } from "../program/program.js";
import { countGroups, groupsAlong, mostSkew, multiplierFor, shiftFor } from "./groups.js";
import { Elements } from "./ptx-memory.js";
import { emitPrimitive, literalOf } from "./ptx-primitives.js";
import { PtxWriter } from "./ptx-writer.js";
import type { Walk } from "./walk.js";

/** How a tensor's elements lie along the innermost dimension: with a stride of 1, of 0, or any other. */
export type Access = "contiguous" | "repeated" | "strided";

export interface KernelForm {
  readonly sm: number;
  readonly rank: number;
  /** The elements in a group. */
  readonly lanes: number;
  /** The output's, then each input's. */
  readonly accesses: readonly Access[];
  /** Whether there are 2^31 groups or more, and so group numbers need 64-bit division. */
  readonly isHuge: boolean;
}

export interface KernelSource {
  /** The whole module, for a kernel of this name. */
  text(name: string): string;
  /** The kernel's parameter is a list of 64-bit words: addresses, numbers, and then one for each of these. */
  readonly geometry: readonly ((walk: Walk) => number)[];
}

/** The version that added `griddepcontrol`. Drivers from 520 on read it. */
const PTX_VERSION = "7.8";

class KernelWriter implements KernelSource {
  readonly geometry: ((walk: Walk) => number)[] = [];
  readonly #ptx: PtxWriter;
  /** How many words the addresses and the numbers take. */
  readonly #argumentWords: number;
  // Registers: the length of a row, and the position in it of the group's first lane, which may be negative.
  readonly #rowLength: string;
  readonly #first: string;

  constructor(
    private readonly formula: Formula,
    private readonly form: KernelForm,
  ) {
    const { program } = formula;
    const ptx = (this.#ptx = new PtxWriter(form.sm));
    this.#argumentWords = form.accesses.length + program.numbers.length;

    if (form.sm >= 90) ptx.emit("griddepcontrol.launch_dependents");
    const [group, ...positions] = this.#locate();
    const rows = form.accesses.map((_, tensor) => this.#rowAddress(tensor, positions));
    this.#rowLength = this.#word("s64", (walk) => walk[0]!.size);
    this.#first = this.#firstLane(group!, rows[0]!);
    const [output, ...inputs] = rows.map((row, tensor) => this.#elementsOf(tensor, row));
    if (form.sm >= 90) ptx.emit("griddepcontrol.wait");

    const inputsWith = (access: Access) => inputs.filter((_, i) => form.accesses[i + 1] === access);
    for (const input of inputsWith("repeated")) input.loadVector();
    for (const input of inputsWith("strided")) input.loadEach(this.#lanesInRow());
    this.#move(inputsWith("contiguous"), "load");
    output!.pack(Array.from({ length: form.lanes }, (_, lane) => this.#compute(inputs, lane)));
    if (form.accesses[0] === "contiguous") this.#move([output!], "store");
    else output!.storeEach(this.#lanesInRow());
    ptx.emit("ret");
  }

  text(name: string): string {
    const bytes = 8 * (this.#argumentWords + this.geometry.length);
    const entry = `.visible .entry ${name}(.param .align 8 .b8 words[${bytes}])`;
    return `.version ${PTX_VERSION}\n.target sm_${this.form.sm}\n.address_size 64\n${entry}\n{\n${String(this.#ptx)}\n}\n`;
  }

  #parameter(type: Value["type"] | "u32", index: number): string {
    return this.#ptx.compute(type, `ld.param.${type}`, `[words+${8 * index}]`);
  }

  /** A register with a fact about the walk, which the host works out for each launch. */
  #word(type: "s64" | "u32", fact: (walk: Walk) => number): string {
    return this.#parameter(type, this.#argumentWords + this.geometry.push(fact) - 1);
  }

  /** Ends the threads past the last group. Gives the position of the thread's group in each dimension. */
  #locate(): string[] {
    const ptx = this.#ptx;
    const { rank, lanes } = this.form;
    const [block, size, thread] = ["%ctaid.x", "%ntid.x", "%tid.x"].map((id) =>
      ptx.compute("u32", "mov.u32", id),
    );
    let rest = ptx.compute("s64", "mad.wide.u32", block!, size!, ptx.compute("s64", "cvt.u64.u32", thread!));
    const groups = this.#word("s64", (walk) => countGroups(walk, lanes));
    ptx.emit(`@${ptx.compute("pred", "setp.ge.s64", rest, groups)} ret`);

    const positions: string[] = [];
    for (let dim = 0; dim < rank - 1; dim++) {
      const [quotient, remainder] = this.#divide(rest, (walk) => groupsAlong(walk, dim, lanes));
      positions.push(remainder);
      rest = quotient;
    }
    return [...positions, rest];
  }

  #divide(dividend: string, divisorOf: (walk: Walk) => number): [quotient: string, remainder: string] {
    const ptx = this.#ptx;
    if (this.form.isHuge) {
      const divisor = this.#word("s64", divisorOf);
      return [
        ptx.compute("s64", "div.u64", dividend, divisor),
        ptx.compute("s64", "rem.u64", dividend, divisor),
      ];
    }
    const u32 = (instruction: string, ...operands: string[]) => ptx.compute("u32", instruction, ...operands);
    const n = u32("cvt.u32.u64", dividend);
    const multiplier = this.#word("u32", (walk) => multiplierFor(divisorOf(walk)));
    const shift = this.#word("u32", (walk) => shiftFor(divisorOf(walk)));
    const quotient = u32("shr.u32", u32("mad.hi.u32", n, multiplier, n), shift);
    const remainder = u32("sub.u32", n, u32("mul.lo.u32", quotient, this.#word("u32", divisorOf)));
    return [ptx.compute("s64", "cvt.u64.u32", quotient), ptx.compute("s64", "cvt.u64.u32", remainder)];
  }

  #dtypeOf(tensor: number): DTypeInfo {
    return (this.formula.program.inputs[tensor - 1] ?? this.formula).dtype;
  }

  #byteStride(tensor: number, dim: number): string {
    const { bytes } = this.#dtypeOf(tensor);
    return this.#word("s64", (walk) => walk[dim]!.strides[tensor]! * bytes);
  }

  /** `positions` are those in the outer dimensions. */
  #rowAddress(tensor: number, positions: readonly string[]): string {
    const ptx = this.#ptx;
    return positions.reduce(
      (sum, position, i) => ptx.compute("s64", "mad.lo.s64", position, this.#byteStride(tensor, i + 1), sum),
      ptx.compute("s64", "cvta.to.global.u64", this.#parameter("s64", tensor)),
    );
  }

  #firstLane(group: string, outputRow: string): string {
    const ptx = this.#ptx;
    const { lanes } = this.form;
    const mask = this.#word("s64", (walk) => mostSkew(walk, lanes));
    const elementNumber = ptx.compute("s64", "shr.u64", outputRow, Math.log2(this.formula.dtype.bytes));
    const skew = ptx.compute("s64", "and.b64", elementNumber, mask);
    return ptx.compute("s64", "sub.s64", ptx.compute("s64", "mul.lo.s64", group, lanes), skew);
  }

  #elementsOf(tensor: number, row: string): Elements {
    const ptx = this.#ptx;
    const dtype = this.#dtypeOf(tensor);
    const access = this.form.accesses[tensor];
    if (access === "repeated") return new Elements(ptx, dtype, 1, row, 0);
    const stride = access === "contiguous" ? dtype.bytes : this.#byteStride(tensor, 0);
    const address = ptx.compute("s64", "mad.lo.s64", this.#first, stride, row);
    return new Elements(ptx, dtype, this.form.lanes, address, stride);
  }

  #positionOf(lane: number): string {
    return this.#ptx.compute("s64", "add.s64", this.#first, lane);
  }

  /** A predicate. Comparing as unsigned also rules out negative positions. */
  #isInRow(lane: number): string {
    return this.#ptx.compute("pred", "setp.lt.u64", this.#positionOf(lane), this.#rowLength);
  }

  #lanesInRow(): string[] {
    return Array.from({ length: this.form.lanes }, (_, lane) => this.#isInRow(lane));
  }

  /** Moves contiguous elements as vectors if the group is full and every address is aligned. */
  #move(tensors: readonly Elements[], direction: "load" | "store"): void {
    const ptx = this.#ptx;
    const canUseVectors = tensors.reduce(
      (holds, { address, bytes }) =>
        ptx.compute("pred", "setp.eq.and.s64", ptx.compute("s64", "and.b64", address, bytes - 1), 0, holds),
      ptx.compute("pred", "and.pred", this.#isInRow(0), this.#isInRow(this.form.lanes - 1)),
    );
    ptx.when(
      canUseVectors,
      () => tensors.forEach((tensor) => tensor[`${direction}Vector`]()),
      () => tensors.forEach((tensor) => tensor[`${direction}Each`](this.#lanesInRow())),
    );
  }

  /** Emits the formula for one lane, and gives its result's register. ptxas merges what the lanes share. */
  #compute(inputs: readonly Elements[], lane: number): string {
    const ptx = this.#ptx;
    const { program, result } = this.formula;
    const registers = new Map<Value, string>();
    for (const [value, bits] of program.constants)
      registers.set(value, ptx.compute(value.type, `mov.${value.type}`, literalOf(value.type, bits)));
    program.numbers.forEach(({ value }, i) =>
      registers.set(value, this.#parameter(value.type, inputs.length + 1 + i)),
    );
    program.inputs.forEach(({ value }, i) =>
      registers.set(value, inputs[i]!.unpack(lane % inputs[i]!.count)),
    );

    const emitRange = (start: number, end: number) => {
      for (let at = start; at < end; at++) {
        const instruction = program.instructions[at]!;
        const operands = instruction.operands.map((value) => registers.get(value)!);
        if (instruction.op === "skipUnless") {
          ptx.when(operands[0]!, () => emitRange(at + 1, at + 1 + instruction.length));
          at += instruction.length;
        } else if (instruction.op === "index") {
          registers.set(instruction.result, this.#positionOf(lane));
        } else {
          const [type, from] = [instruction.result.type, instruction.operands[0]!.type];
          registers.set(instruction.result, emitPrimitive(ptx, instruction.op, type, from, operands));
        }
      }
    };
    emitRange(0, program.instructions.length);
    return registers.get(result)!;
  }
}

export const writeKernel = (formula: Formula, form: KernelForm): KernelSource =>
  new KernelWriter(formula, form);
