/** Ops that are written in TypeScript on top of a kernel's own, as the functions in its Python package are. */
import { invalidArgument } from "../base/arguments.js";
import { scope } from "../runtime/tensor/scope.js";
import { Tensor } from "../runtime/tensor/tensor.js";
import { Binder } from "./binder.js";
import type { Composite } from "./library.js";
import type { Op } from "./op.js";
import { isSingleTensor, labelOf } from "./signature.js";

/** `opNamed` gives the kernel's other ops. They check the arguments that reach them. */
export function createComposite(
  name: string,
  { parameters, body }: Composite,
  opNamed: (name: string) => Op,
): Op {
  const binder = new Binder(name, parameters, false);
  const run = (...given: unknown[]) => {
    const values = binder.bind(given);
    const named = parameters.map((parameter, index) => {
      const value = values[index];
      if (isSingleTensor(parameter) && !(value instanceof Tensor) && !(parameter.optional && value === null))
        throw invalidArgument(labelOf(name, parameter), "a Tensor", value);
      return [parameter.name, value] as const;
    });
    return scope(() => body(Object.fromEntries(named) as never, opNamed)) as Tensor;
  };
  return Object.assign((...given: unknown[]) => run(...given), { run });
}
