import { isPlainObject } from "../base/arguments.js";
import { KernelError } from "../base/errors.js";
import { Tensor } from "../runtime/tensor/tensor.js";
import { TO_ALLOCATE } from "./plan.js";
import { isAllocated, type Parameter } from "./signature.js";

/** Turns positional arguments, a trailing object of named ones and defaults into one value per parameter. */
export class Binder {
  readonly #defaults: unknown[];
  /** The parameter of each positional argument. */
  readonly #positions: number[];
  readonly #indices: Map<string, number>;

  /** With `allocating`, outputs and scratch are not positional, and may be left out. */
  constructor(
    private readonly op: string,
    private readonly parameters: readonly Parameter[],
    allocating: boolean,
  ) {
    const skipped = (parameter: Parameter) => allocating && isAllocated(parameter);
    this.#defaults = parameters.map((parameter) => {
      if (skipped(parameter)) return TO_ALLOCATE;
      return parameter.default !== undefined ? parameter.default : parameter.optional ? null : undefined;
    });
    this.#positions = parameters.flatMap((parameter, index) => (skipped(parameter) ? [] : index));
    this.#indices = new Map(
      parameters.flatMap(({ name, alias = name }, index) => [
        [alias, index] as const,
        [name, index] as const,
      ]),
    );
  }

  bind(given: readonly unknown[]): unknown[] {
    const values = this.#defaults.slice();
    const positions = this.#positions;
    const last = given[given.length - 1];
    const named = !(last instanceof Tensor) && isPlainObject(last);
    const count = named ? given.length - 1 : given.length;
    for (let i = 0; i < count; i++) {
      if (given[i] === undefined) continue;
      if (i >= positions.length) throw this.#misuse(`got ${count} positional arguments`);
      values[positions[i]!] = given[i];
    }
    if (named) this.#bindNamed(values, last, given, count);
    for (let i = 0; i < values.length; i++) {
      if (values[i] === undefined) throw this.#misuse(`is missing "${this.parameters[i]!.name}"`);
    }
    return values;
  }

  #bindNamed(
    values: unknown[],
    named: Record<string, unknown>,
    given: readonly unknown[],
    count: number,
  ): void {
    for (const name in named) {
      const index = this.#indices.get(name);
      if (index === undefined) throw this.#misuse(`has no argument "${name}"`);
      if (named[name] === undefined) continue;
      const position = this.#positions.indexOf(index);
      const own = this.parameters[index]!.name;
      if (
        (position >= 0 && position < count && given[position] !== undefined) ||
        (own !== name && named[own] !== undefined)
      )
        throw this.#misuse(`got "${name}" twice`);
      values[index] = named[name];
    }
  }

  #misuse(problem: string): KernelError {
    const names = this.#positions.map(
      (i) => this.parameters[i]!.name + (this.#defaults[i] === undefined ? "" : "?"),
    );
    return new KernelError("INVALID_ARGUMENT", `${this.op} ${problem}. It takes (${names.join(", ")}).`);
  }
}
