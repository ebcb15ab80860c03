/** Elementwise ops run at once, except inside `fuse`, where they are recorded and later run as one chain. */
import { invalidArgument, isPlainObject } from "../../base/arguments.js";
import { KernelError } from "../../base/errors.js";
import { dtypeInfo, type DType } from "../../runtime/tensor/dtype.js";
import { Tensor } from "../../runtime/tensor/tensor.js";
import { outOf, type OutOption } from "../common/arguments.js";
import { Chain, keyOf, refuseOperand, type TensorLike } from "./chain.js";
import type { Rule } from "./formulas/rules.js";
import { checkSupported, resultOf, roundTo, widen, type Lowering, type Term } from "./program/terms.js";

/** The most tensors and numbers in one chain. With these, a kernel's parameters fit in CUDA's 4 KiB. */
const MAX_TENSORS = 32;
const MAX_NUMBERS = 160;
/** Bounds the size of a kernel's code, and the depth to which a chain is walked. */
const MAX_OPS = 1000;

const misuse = (problem: string) => new KernelError("INVALID_ARGUMENT", `A fused function ${problem}.`);

/** Stands for a value while a function is traced. */
class Traced {
  /** An op's result has `operands` and `lower`. A leaf is an argument, or a tensor or number that was `captured`. */
  constructor(
    readonly operands: readonly Traced[] = [],
    readonly lower?: (terms: Term[]) => Term,
    readonly captured?: TensorLike,
  ) {}

  to(target: DType): Traced {
    const dtype = dtypeInfo(target, "Inside fuse, the argument of `to`");
    checkSupported("fuse", dtype);
    return new Traced([this], (terms) => resultOf(terms, dtype, roundTo(widen(terms[0]!, dtype), dtype)));
  }

  // There is nothing to free, but a function that also runs unfused may dispose of its intermediate results.
  dispose(): void {}
  [Symbol.dispose](): void {}

  [Symbol.toPrimitive](): never {
    throw misuse("cannot use JavaScript's operators on its arguments. Use ops such as `mul` and `lt`");
  }
}

// The types call a placeholder a Tensor, so each member that it lacks explains itself.
for (const name of Object.getOwnPropertyNames(Tensor.prototype)) {
  if (name in Traced.prototype) continue;
  Object.defineProperty(Traced.prototype, name, {
    get() {
      throw misuse(
        `cannot use \`.${name}\` of its arguments, which stand for single elements. Use it before the call`,
      );
    },
  });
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
    const nodes = operands.map((value, i) => {
      if (value instanceof Traced) return value;
      return keyOf(value)
        ? new Traced([], undefined, value as TensorLike)
        : refuseOperand(name, labels[i]!, value);
    });
    return new Traced(nodes, lower) as unknown as Tensor;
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

  // What the result depends on, with each node after its operands. The leaves become the chain's arguments.
  const nodes = new Set<Traced>();
  let ops = 0;
  const visit = (node: Traced): void => {
    if (nodes.has(node)) return;
    if (node.lower && ++ops > MAX_OPS) throw misuse(`may have ${MAX_OPS} ops at most. Split it in two`);
    node.operands.forEach(visit);
    nodes.add(node);
  };
  visit(result);
  const leaves = [...nodes].filter((node) => !node.lower);
  const positions = leaves.map((leaf) => placeholders.indexOf(leaf));
  const captured = leaves.map((leaf): unknown => leaf.captured);
  if (positions.some((position, i) => position < 0 && captured[i] === undefined))
    throw misuse("cannot use the arguments of another");

  const lower: Lowering = (terms, program) => {
    const results = new Map(leaves.map((leaf, i) => [leaf, terms[i]!]));
    const termOf = (node: Traced) => results.get(node)!;
    for (const node of nodes) if (node.lower) results.set(node, node.lower(node.operands.map(termOf)));
    if (program.inputs.length > MAX_TENSORS || program.numbers.length > MAX_NUMBERS)
      throw misuse(`may read ${MAX_TENSORS} tensors and ${MAX_NUMBERS} numbers at most. Split it in two`);
    return termOf(result);
  };
  const labels = positions.map((position, i) => (position < 0 ? String(captured[i]) : String(position + 1)));
  const chain = new Chain("a fused function", labels, lower);
  return (values, out) => {
    const operands = captured.slice();
    for (let i = 0; i < positions.length; i++) if (positions[i]! >= 0) operands[i] = values[positions[i]!];
    return chain.run(operands, out);
  };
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
    if (!isTracing)
      return (runners[values.length] ??= compileChain(body, values.length))(values, out) as Result;
    if (out) throw misuse("cannot give another an `out`");
    return body(...(values as Tensor[]));
  };
}
