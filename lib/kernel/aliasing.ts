/** Keeps a kernel from overwriting an input that it has yet to read. */
import { KernelError } from "../base/errors.js";
import { isSameView, overlaps } from "../runtime/tensor/internals.js";
import { Tensor } from "../runtime/tensor/tensor.js";
import { copyFor } from "./layouts.js";
import { isAllocated, labelOf, type Parameter } from "./signature.js";

/** Two parameters, by index, that must not share memory. The kernel writes the first. */
interface Pair {
  readonly written: number;
  readonly other: number;
  /** Whether the signature lets them be the very same view. */
  readonly inPlace: boolean;
}

const mayHoldTensors = ({ type }: Parameter) => type === "tensor" || type === undefined;

/** Whether writing `written`, which may be a list, may change `other`. */
function clobbers(written: unknown, other: Tensor, inPlace: boolean): boolean {
  if (written instanceof Tensor) return overlaps(written, other) && !(inPlace && isSameView(written, other));
  return Array.isArray(written) && written.some((item) => clobbers(item, other, inPlace));
}

/** Gives `input`, with a copy in place of each tensor that a write may change. A caller's list is left as it is. */
function withCopies(
  input: unknown,
  written: unknown,
  inPlace: boolean,
  copy: (tensor: Tensor) => Tensor,
): unknown {
  if (input instanceof Tensor) return clobbers(written, input, inPlace) ? copy(input) : input;
  return Array.isArray(input) ? input.map((item) => withCopies(item, written, inPlace, copy)) : input;
}

/** Unlike `overlaps`, false for interleaved views, such as the two halves of each row of a matrix. */
function surelyCollide(a: Tensor, b: Tensor, inPlace: boolean): boolean {
  if (!overlaps(a, b) || a.numel === 0 || b.numel === 0) return false;
  return isSameView(a, b) ? !inPlace : a.isContiguous && b.isContiguous;
}

export class AliasRules {
  /** Pairs of a written tensor and an input. If they overlap, the input is copied. */
  readonly #withInputs: Pair[] = [];
  /** Pairs of two written tensors. An overlap is an error, since a copy would lose what is written to it. */
  readonly #withWritten: Pair[] = [];

  constructor(
    private readonly op: string,
    private readonly parameters: readonly Parameter[],
  ) {
    parameters.forEach((target, written) => {
      if (target.role === "input" || !mayHoldTensors(target)) return;
      parameters.forEach((parameter, other) => {
        if (other === written || !mayHoldTensors(parameter)) return;
        const pair = { written, other, inPlace: [target.inPlace].flat().includes(parameter.name) };
        if (parameter.role === "input") this.#withInputs.push(pair);
        else if (isAllocated(target)) this.#withWritten.push(pair);
      });
    });
  }

  /**
   * Replaces each input in `values` that a write may change by a copy, and returns `copies` with those added.
   */
  separate(values: unknown[], copies: Tensor[] | undefined): Tensor[] | undefined {
    for (const { written, other, inPlace } of this.#withWritten) {
      const a = values[written];
      const b = values[other];
      if (a instanceof Tensor && b instanceof Tensor && surelyCollide(a, b, inPlace))
        throw this.#collision(written, other);
    }
    for (const pair of this.#withInputs) {
      const input = values[pair.other];
      if (
        input instanceof Tensor ? clobbers(values[pair.written], input, pair.inPlace) : Array.isArray(input)
      )
        this.#copy(values, pair, (copies ??= []));
    }
    return copies;
  }

  #copy(values: unknown[], { written, other, inPlace }: Pair, copies: Tensor[]): void {
    values[other] = withCopies(values[other], values[written], inPlace, (tensor) => {
      copies.push(copyFor(this.parameters[other]!, tensor));
      return copies.at(-1)!;
    });
  }

  #collision(written: number, other: number): KernelError {
    return new KernelError(
      "INVALID_ARGUMENT",
      `${labelOf(this.op, this.parameters[written]!)} shares memory with "${this.parameters[other]!.name}", ` +
        "and the kernel writes both. Pass separate tensors.",
    );
  }
}
