/** Well-known kernels with no binary behind them: their ops only record what they are given. */
import { Tensor } from "node-kernels";
import { onTestFinished, vi } from "vitest";
import { createKernel } from "../../lib/kernel/kernel.js";
import * as values from "../../lib/kernel/values.js";
import { KNOWN_KERNELS, withKnownSignatures } from "../../lib/loaders/torch/known/index.js";
import { tensors } from "../../lib/loaders/torch/known/vocabulary.js";

export const empty = (shape, dtype = "bfloat16") => Tensor.empty(shape, { dtype, device: "cpu" });

const { writerFor } = values;

/**
 * `calls` gets each call's arguments by name, and its `op`. `edit` changes the parameters that the binary declares.
 * `results` has, by op, a function from those arguments to what the op returns. `defaultDevice` gives the ordinal of
 * the device for a call that no tensor places.
 */
export async function standIn(
  kernel,
  { edit = (parameters) => parameters, results = {}, defaultDevice = undefined } = {},
) {
  const calls = [];
  let given = {};
  const spy = vi.spyOn(values, "writerFor").mockImplementation((parameter, label) => {
    const write = writerFor(parameter, label);
    return (value, device) => write((given[parameter.name] = value), device);
  });
  onTestFinished(() => spy.mockRestore());

  const table = await KNOWN_KERNELS.get(kernel)();
  const ops = Object.entries(table.ops).map(([op, { parameters, returns = 0 }]) => {
    const call = () => {
      calls.push({ op, ...given });
      given = {};
      return results[op]?.(calls.at(-1));
    };
    const declared = edit(parameters.map(({ name, type, optional }) => ({ name, type, optional })));
    return [
      op,
      { parameters: declared, returns: tensors(returns === "list" ? 1 : returns), bind: () => call },
    ];
  });
  const repo = `kernels-community/${kernel}`;
  return {
    calls,
    ...createKernel({ repo }, await withKnownSignatures(repo, new Map(ops)), [], defaultDevice),
  };
}
