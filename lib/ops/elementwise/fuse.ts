/** Elementwise ops run at once, except inside `fuse`, where they are recorded and later run as one chain. */
import { invalidArgument, isPlainObject } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { dtypeInfo, type DType } from "../../runtime/tensor/dtype.js";
import type { Tensor } from "../../runtime/tensor/tensor.js";
import { outOf, type OutOption } from "../common/arguments.js";
import { Chain, keyOf, refuseOperand, type TensorLike } from "./chain.js";
import type { Rule } from "./formulas/rules.js";
import { checkSupported, resultOf, roundTo, widen, type Lowering, type Term } from "./program/terms.js";

/** The most tensors and numbers in one chain. With these, a kernel's parameters fit in CUDA's 4 KiB. */
const MAX_TENSORS = 32;
const MAX_NUMBER_USES = 160;

const misuse = (problem: string) => new KernelError("INVALID_ARGUMENT", `A fused function ${problem}.`);

/** Stands for an argument or a result while a function is traced. */
class Traced {
  /** An argument has no `lower`. Operands are `Traced`, or else tensors and numbers that the function captured. */
  constructor(
    readonly operands: readonly unknown[] = [],
    readonly lower?: (terms: Term[]) => Term,
  ) {}

  to(target: DType): Traced {
    const dtype = dtypeInfo(target, "Inside fuse, the argument of `to`");
    checkSupported("fuse", dtype);
    return new Traced([this], (terms) => resultOf(terms, dtype, roundTo(widen(terms[0]!, dtype), dtype)));
  }

  [Symbol.toPrimitive](): never {
    throw misuse("cannot use JavaScript's operators on its arguments. Use ops such as `mul` and `lt`");
  }
}

let isTracing = false;

/** Makes the function behind a public op. It takes the op's operands, which `parameters` name, and its `out`. */
export function elementwiseOp(name: string, parameters: readonly string[], rule: Rule) {
  const labels = parameters.map((parameter) => `"${parameter}"`);
  const lower = (terms: Term[]) => rule(name, terms);
  let chain: Chain | undefined;
  return (operands: readonly unknown[], out: Tensor | undefined): Tensor => {
    if (!isTracing) return (chain ??= new Chain(name, labels, lower)).run(operands, out);
    if (out) throw misuse(`cannot give ${name} an \`out\`. Give it to the fused function's call`);
    operands.forEach(
      (value, i) => value instanceof Traced || keyOf(value) || refuseOperand(name, labels[i]!, value),
    );
    return new Traced(operands, lower) as unknown as Tensor;
  };
}

function trace(body: (...values: never[]) => unknown, placeholders: Traced[]): Traced {
  isTracing = true;
  try {
    const result = body(...(placeholders as never[]));
    if (result instanceof Traced) return result;
    throw invalidArgument("The result of a fused function", "the result of an elementwise op", result);
  } finally {
    isTracing = false;
  }
}

type Runner = (values: readonly unknown[], out: Tensor | undefined) => Tensor;

function compileChain(body: (...values: never[]) => unknown, argumentCount: number): Runner {
  const placeholders = Array.from({ length: argumentCount }, () => new Traced());
  const result = trace(body, placeholders);

  // The chain's arguments are the leaves that the result depends on. Steps come after their operands.
  const [leaves, steps, seen] = [[] as unknown[], [] as Traced[], new Set<unknown>()];
  const visit = (node: unknown): void => {
    // A Set takes -0 for 0, so it cannot tell numbers apart.
    if (node instanceof Traced ? seen.has(node) : leaves.some((leaf) => Object.is(leaf, node))) return;
    seen.add(node);
    if (!(node instanceof Traced && node.lower)) return void leaves.push(node);
    node.operands.forEach(visit);
    steps.push(node);
  };
  visit(result);
  const positions = leaves.map((leaf) => placeholders.indexOf(leaf as Traced));
  if (leaves.some((leaf, i) => leaf instanceof Traced && positions[i]! < 0))
    throw misuse("cannot use the arguments of another");

  const lower: Lowering = (terms, program) => {
    const results = new Map<unknown, Term>();
    const termOf = (node: unknown) =>
      results.get(node) ?? terms[leaves.findIndex((leaf) => Object.is(leaf, node))]!;
    for (const step of steps) results.set(step, step.lower!(step.operands.map(termOf)));
    if (program.inputs.length > MAX_TENSORS || program.numbers.length > MAX_NUMBER_USES)
      throw misuse(
        `may read ${MAX_TENSORS} tensors and use numbers ${MAX_NUMBER_USES} times at most. Split it in two`,
      );
    return termOf(result);
  };
  const labels = positions.map((position, i) => (position < 0 ? String(leaves[i]) : String(position + 1)));
  const chain = new Chain("a fused function", labels, lower);
  return (values, out) =>
    chain.run(
      positions.map((position, i) => (position < 0 ? leaves[i] : values[position])),
      out,
    );
}

/** Takes tensors and numbers, then perhaps `{ out }`. */
export type Fused<Result = Tensor> = (...values: (TensorLike | OutOption)[]) => Result;

/**
 * Makes one kernel of a chain of elementwise ops, so that intermediate results stay in registers.
 *
 * `body` runs once, on placeholders, so whatever else it reads is fixed from then on. Pass what varies as arguments.
 */
export function fuse<Result extends Tensor>(body: (...values: Tensor[]) => Result): Fused<Result> {
  if (typeof body !== "function") throw invalidArgument("The argument of fuse", "a function", body);
  /** By the number of arguments. */
  const runners: Runner[] = [];
  return (...values) => {
    const last = values[values.length - 1];
    const hasOptions = keyOf(last) === undefined && isPlainObject(last);
    const out = hasOptions ? outOf("a fused function", values.pop() as OutOption) : undefined;
    if (values.length < body.length) throw misuse(`takes ${body.length} arguments, but got ${values.length}`);
    if (!isTracing)
      return (runners[values.length] ??= compileChain(body, values.length))(values, out) as Result;
    if (out) throw misuse("cannot give another an `out`");
    return body(...(values as Tensor[]));
  };
}
